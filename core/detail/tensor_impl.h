#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/op.h>
#include <tachy/core/tensor.h>

namespace tachy::detail {

/// The nodes that may be released once a weight has been overwritten. See history.h.
struct Dependents {
  /// Those made since the weight was at `version`, and those of the training step before.
  std::vector<std::weak_ptr<Node>> recent;
  std::vector<std::weak_ptr<Node>> older;
  uint64_t version = 0;
  /// Those that were spared, for a gradient that is still to come, and their number when last looked over.
  std::vector<std::weak_ptr<Node>> spared;
  size_t spared_before = 0;
};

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
  /// The latest tick() at the time of the last write.
  uint64_t written_at = 0;
  std::weak_ptr<Node> producer;
  std::unique_ptr<Dependents> dependents;
  /// For a stand-in, the recording that it belongs to and its buffer there; else 0.
  uint64_t recording = 0;
  int buffer = 0;
  /// Its tensor has moved to other memory, so programs that captured it are out of date.
  bool retired = false;
};

/// Sorted by address.
using StorageSet = std::vector<const Storage*>;

/// Why a tensor has no history. An `unreached` one is the zero gradient of what an output does not depend on.
enum class Origin : uint8_t { ordinary, no_grad, compiled, unreached };

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  Layout layout;
  /// It is output `output_index` of this node, if there is one.
  std::shared_ptr<Node> node;
  size_t output_index = 0;
  /// From tick(). A tensor can only depend on older ones.
  uint64_t sequence_number = 0;
  Origin origin = Origin::ordinary;
  /// For the result of a compiled function, the memory that it may have come from.
  std::shared_ptr<const StorageSet> sources;
  /// A weight that it came from by way of detach(), an op without a gradient or a compiled training step. A
  /// history that has no weight of its own, such as a running total of these, is released with that weight's
  /// dependents.
  std::weak_ptr<Storage> trained;
  /// A module or an optimiser holds it and expects it to be updated in place.
  bool is_parameter = false;
  /// It is a parameter that an optimiser has held, or that a gradient has been taken against.
  std::atomic<bool> is_trainable = false;
  /// A compiled function holds a handle to it, to use it for a later result once no other is left.
  std::atomic<bool> is_pooled = false;
  /// From 1, in the order of mark_weight(); 0 for any other tensor.
  std::atomic<uint64_t> weight_number = 0;
};

struct Ancestry;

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
  uint64_t sequence_number = 0;
  bool overwritten = false;

  // The rest belongs to history.cpp.

  /// A tensor behind it whose gradient may still be asked for, and the version at which it was used.
  struct Awaited {
    std::weak_ptr<TensorImpl> tensor;
    uint64_t version;
  };
  std::optional<Awaited> awaited;
  /// No such gradient is to come: there is no such tensor, or a gradient for parameters has passed already.
  std::atomic<bool> is_spent = false;
  /// The backward passes that are reading it, on any thread.
  std::atomic<int> readers = 0;

  /// Of the weights behind it, the memory that was written last and the memory that was written most often.
  std::array<std::weak_ptr<Storage>, 2> watched;
  /// If so, `ancestry` is all that may be read of its inputs.
  std::atomic<bool> released = false;
  std::shared_ptr<const Ancestry> ancestry;
  /// The number of weights that had been marked when `ancestry` was last known to be right.
  std::optional<uint64_t> ancestry_as_of;
  /// A weight with a higher number may be missing from `ancestry`, being behind a node that was released.
  uint64_t complete_up_to = UINT64_MAX;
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
