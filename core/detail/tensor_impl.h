#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/op.h>
#include <tachy/core/tensor.h>

namespace tachy::detail {

/// A block of device memory or, while compile() records, a stand-in for one.
struct Storage {
  /// Allocates, or throws an InputError that says how much was wanted.
  static std::shared_ptr<Storage> allocate(size_t bytes, Device device, bool zeroed = false);

  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* at(size_t offset) const { return static_cast<std::byte*>(data) + offset; }
  /// Counts a write, which spoils the history of the old value.
  void note_write();

  void* data = nullptr;
  size_t bytes = 0;
  Device device;
  /// The number of writes since it was first filled.
  uint64_t version = 0;
  std::weak_ptr<Node> producer;
  /// For a stand-in, the recording that it belongs to and its buffer there; else 0.
  uint64_t recording = 0;
  int buffer = 0;
  /// Its tensor has moved to other memory, so programs that captured it are out of date.
  bool retired = false;
};

/// Sorted by address.
using StorageSet = std::vector<const Storage*>;

/// Why a tensor has no history.
enum class Origin : uint8_t { ordinary, no_grad, compiled };

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  Layout layout;
  /// It is output `output_index` of this node, if there is one.
  std::shared_ptr<Node> node;
  size_t output_index = 0;
  /// From tick(). A tensor can only depend on older ones.
  uint64_t birth = 0;
  Origin origin = Origin::ordinary;
  /// For the result of a compiled function, the memory that it may have come from.
  std::shared_ptr<const StorageSet> sources;
  /// A module or an optimiser holds it and expects it to be updated in place.
  bool is_parameter = false;
};

/// One op in the history of a tensor.
struct Node {
  struct Output {
    std::shared_ptr<Storage> storage;
    Layout layout;
  };

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const OpDef* op = nullptr;
  Attrs attrs;
  std::vector<Tensor> inputs;
  std::vector<uint64_t> input_versions;
  /// Not as tensors, which would own this node.
  std::vector<Output> outputs;
  uint64_t birth = 0;
  bool overwritten = false;
  /// Lets a walk that must not allocate know where it has been.
  std::atomic<uint64_t> last_walk = 0;
};

/// The library's way into the private parts of Tensor and Operand.
struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& pointer(const Tensor& tensor) { return tensor.impl_; }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
  /// Null for a number.
  static const Tensor* tensor(const Operand& x) { return x.is_tensor_ ? &x.tensor_ : nullptr; }
  static double real(const Operand& x) { return x.real_; }
  static std::optional<int64_t> integer(const Operand& x) { return x.integer_; }
};

/// Throws for an undefined tensor.
TensorImpl& impl_of(const Tensor& tensor);
inline const Layout& layout_of(const Tensor& tensor) { return impl_of(tensor).layout; }

/// A tensor without history.
Tensor make_tensor(std::shared_ptr<Storage> storage, const Layout& layout);
/// Dense, in new memory even while recording.
Tensor allocate_tensor(const Shape& shape, DType dtype, Device device = {}, bool zeroed = false);
/// The address of the first element.
void* address_of(const Tensor& tensor);

/// Rises with every call, on any thread.
uint64_t tick();
/// False while a NoGrad lives on this thread.
bool& history_enabled();

/// Makes every handle to `tensor` refer to the memory of `value`, and programs that captured it record again.
void move_tensor(const Tensor& tensor, const Tensor& value);
/// The number of calls of move_tensor() so far.
uint64_t move_count();

}  // namespace tachy::detail
