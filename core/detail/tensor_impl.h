#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/op.h>
#include <tachy/core/tensor.h>

namespace tachy::detail {

/// The nodes that may be released once a weight has been overwritten. See history.h.
struct Dependents {
  /// The nodes created while the weight was at `version`, and those of the previous training step.
  std::vector<std::weak_ptr<Node>> recent;
  std::vector<std::weak_ptr<Node>> older;
  uint64_t version = 0;
  /// Older nodes that were kept for a pending gradient, and their number when they were last examined.
  std::vector<std::weak_ptr<Node>> spared;
  size_t spared_before = 0;
};

/// The state of memory that another library can read and write. See shared_memory.h.
struct Sharing {
  /// Keeps the other library's memory alive. Null if tachy allocated the memory.
  std::shared_ptr<void> owner;
  /// When the sharing began, from tick(), and a checksum of the contents at that time.
  uint64_t since = 0;
  uint64_t checksum = 0;
};

/// A block of device memory or, while compile() records, a tracer's placeholder for one.
struct Storage {
  struct View {
    std::shared_ptr<Storage> storage;
    Layout layout;
  };

  /// Throws an OutOfMemoryError if the device has too little memory.
  static std::shared_ptr<Storage> allocate(size_t bytes, Device device, bool zeroed = false);

  ~Storage();

  std::byte* at(size_t offset) const { return static_cast<std::byte*>(data) + offset; }
  /// Increments the version counter, which invalidates the history of the old value.
  void note_write();

  void* data = nullptr;
  size_t bytes = 0;
  Device device;
  /// The version counter: the number of in-place writes.
  uint64_t version = 0;
  /// The latest tick() at the time of the last write.
  uint64_t written_at = 0;
  std::weak_ptr<Node> producer;
  std::unique_ptr<Dependents> dependents;
  /// For a tracer, the id of its recording and the index of its buffer there; otherwise 0.
  uint64_t recording = 0;
  int buffer = 0;
  /// Set by move_tensor(). Programs that captured this storage must be recorded again.
  bool retired = false;
  /// Whether a tensor on this memory may have a WriteHistory.
  bool has_write_history = false;
  /// Whether it is a copy of `deferred_source` that has no `data` yet, and whether it may be the source of
  /// such a copy. See deferred_copy.h.
  std::atomic<bool> is_deferred = false;
  std::atomic<bool> has_deferred_copies = false;
  std::unique_ptr<View> deferred_source;
  /// Null unless another library has the memory too.
  std::unique_ptr<Sharing> sharing;
  /// For a tracer, the line of the user's code that made it, if a front end has noted one.
  std::unique_ptr<std::string> made_at;
};

/// A set of storages, sorted by address.
using StorageSet = std::vector<const Storage*>;

/// Why a tensor has no history. `unreached` marks the zeros that grad() returns for a tensor that the output
/// does not depend on.
enum class Origin : uint8_t { ordinary, no_grad, compiled, unreached };

struct WriteHistory;

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  Layout layout;
  /// The tensor is output `output_index` of this node. Null for a leaf.
  std::shared_ptr<Node> node;
  size_t output_index = 0;
  /// Creation order, from tick(). A tensor depends only on tensors with lower numbers.
  uint64_t sequence_number = 0;
  Origin origin = Origin::ordinary;
  /// For the result of a compiled function, the storages that it may have been computed from.
  std::shared_ptr<const StorageSet> sources;
  /// A weight that the tensor was computed from through detach(), an op without a gradient or a compiled
  /// training step. A history that has no weight of its own, such as a running total of these, is released
  /// with that weight's dependents.
  std::weak_ptr<Storage> source_weight;
  /// Whether a module or an optimiser holds the tensor, to be updated in place.
  bool is_parameter = false;
  /// Whether it is float64 only by NumPy's default. In Python it then takes the type of the tensors it meets.
  bool is_weakly_typed = false;
  /// Whether the tensor is a parameter that an optimiser has held, or that a gradient has been taken against.
  std::atomic<bool> is_trainable = false;
  /// Whether a compiled function keeps a handle to the tensor, in order to reuse its memory.
  std::atomic<bool> is_pooled = false;
  /// Weights are numbered from 1 in the order of mark_weight(); 0 for any other tensor.
  std::atomic<uint64_t> weight_number = 0;
  /// What set_item() has written into the tensor or its views; see write_history.h.
  std::shared_ptr<WriteHistory> writes;
};

struct Ancestry;

/// One op in the history of a tensor.
struct Node {
  using Output = Storage::View;

  ~Node();

  const OpDef* op = nullptr;
  Attrs attrs;
  std::vector<Tensor> inputs;
  std::vector<uint64_t> input_versions;
  /// The outputs are not kept as tensors, because those own this node.
  std::vector<Output> outputs;
  uint64_t sequence_number = 0;
  bool overwritten = false;

  // These serve set_item(); see write_history.h.

  /// Whether it has changed an output. A gradient still passes, but must compute that output again.
  bool output_has_changed = false;
  /// Whether the node is in the history of something that it has written.
  bool is_behind_write = false;
  /// For a view, the same view of the latest version of its base.
  std::weak_ptr<Node> rebased;

  // The remaining fields decide when the node is released; see history.h.

  /// An ancestor whose gradient may still be requested, and the version at which it was used.
  struct Awaited {
    std::weak_ptr<TensorImpl> tensor;
    uint64_t version;
  };
  std::optional<Awaited> awaited;
  /// Whether no gradient is pending: no ancestor awaits one, or a training backward pass has run.
  std::atomic<bool> is_spent = false;
  /// The number of backward passes that are reading the node, on any thread.
  std::atomic<int> readers = 0;

  /// Among the weights that the node depends on, the most recently written and the most often written.
  std::array<std::weak_ptr<Storage>, 2> watched;
  /// Whether the inputs have been dropped. Only `ancestry` then describes them.
  std::atomic<bool> released = false;
  std::shared_ptr<const Ancestry> ancestry;
  /// The number of weights that had been marked when `ancestry` was last known to be up to date.
  std::optional<uint64_t> ancestry_as_of;
  /// A weight with a higher number may be missing from `ancestry`, if it lies behind a released node.
  uint64_t complete_up_to = UINT64_MAX;
};

/// Gives the library access to the private members of Tensor and Operand.
struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& pointer(const Tensor& tensor) { return tensor.impl_; }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
  /// The operand's tensor, or null if it is a number.
  static const Tensor* tensor(const Operand& x) { return x.is_tensor_ ? &x.tensor_ : nullptr; }
  static double real(const Operand& x) { return x.real_; }
  static std::optional<int64_t> integer(const Operand& x) { return x.integer_; }
};

/// Throws for an undefined tensor.
TensorImpl& impl_of(const Tensor& tensor);
inline const Layout& layout_of(const Tensor& tensor) { return impl_of(tensor).layout; }

/// A tensor without history.
Tensor make_tensor(std::shared_ptr<Storage> storage, const Layout& layout);
/// A contiguous tensor in real memory, even while compile() records.
Tensor allocate_tensor(const Shape& shape, DType dtype, Device device = {}, bool zeroed = false);
/// The address of the first element.
void* address_of(const Tensor& tensor);

/// The next sequence number. One counter serves all threads.
uint64_t tick();
/// False while a NoGrad exists on this thread.
bool& history_enabled();

/// Makes every handle to `tensor` refer to the memory of `value`, and programs that captured it record again.
void move_tensor(const Tensor& tensor, const Tensor& value);
/// The number of calls of move_tensor() so far.
uint64_t move_count();

}  // namespace tachy::detail
