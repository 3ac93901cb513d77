#include <atomic>
#include <utility>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/error.h>

namespace tachy::detail {
namespace {

/// Smaller allocations skip the check for free memory, which costs as much as filling a block of this size.
constexpr size_t kCheckedBytes = size_t{16} << 20;

std::atomic<uint64_t> ticks{0};
std::atomic<uint64_t> moves{0};

}  // namespace

std::shared_ptr<Storage> Storage::allocate(size_t bytes, Device device, bool zeroed) {
  Backend& backend = backend_for(device);
  if (bytes >= kCheckedBytes) require_memory(static_cast<double>(bytes), "a tensor", device);
  auto storage = std::make_shared<Storage>();
  storage->bytes = bytes;
  storage->device = device;
  storage->data = backend.allocate(bytes, zeroed);
  if (storage->data == nullptr) {
    throw OutOfMemoryError(fmt::format("not enough memory for a tensor: {} refused {}", to_string(device),
                                       readable_bytes(static_cast<double>(bytes))));
  }
  return storage;
}

Storage::~Storage() {
  if (data != nullptr && !(sharing && sharing->owner)) backend_for(device).release(data, bytes);
}

void Storage::note_write() {
  if (has_deferred_copies) fail("a tensor was written to before its deferred copies were made");
  written_at = ticks.load(std::memory_order_relaxed);
  ++version;
  if (const auto node = std::exchange(producer, {}).lock()) node->overwritten = true;
}

// A chain can be millions of nodes long, so the outermost destructor frees it in a loop, not by recursion.
Node::~Node() {
  thread_local std::vector<Tensor>* pending = nullptr;
  if (pending != nullptr) {
    for (Tensor& input : inputs) pending->push_back(std::move(input));
    return;
  }
  pending = &inputs;
  while (!inputs.empty()) {
    const Tensor last = std::move(inputs.back());
    inputs.pop_back();
  }
  pending = nullptr;
}

TensorImpl& impl_of(const Tensor& tensor) {
  if (!tensor.defined()) refuse("a tensor is undefined: it was default-constructed or moved from");
  return *TensorAccess::pointer(tensor);
}

Tensor make_tensor(std::shared_ptr<Storage> storage, const Layout& layout) {
  auto impl = std::make_shared<TensorImpl>();
  impl->storage = std::move(storage);
  impl->layout = layout;
  impl->sequence_number = tick();
  return TensorAccess::wrap(std::move(impl));
}

Tensor allocate_tensor(const Shape& shape, DType dtype, Device device, bool zeroed) {
  const Layout layout = Layout::dense(shape, dtype);
  return make_tensor(Storage::allocate(layout.extent_bytes(), device, zeroed), layout);
}

void* address_of(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  make_if_deferred(*impl.storage);
  if (impl.storage->data == nullptr) refuse_escaped_tracer(*impl.storage);
  return impl.storage->at(impl.layout.offset_bytes());
}

uint64_t tick() { return ticks.fetch_add(1, std::memory_order_relaxed) + 1; }

bool& history_enabled() {
  thread_local bool enabled = true;
  return enabled;
}

void move_tensor(const Tensor& tensor, const Tensor& value) {
  forbid_in_compile("a module cannot change its type or device");
  TensorImpl& impl = impl_of(tensor);
  const TensorImpl& source = impl_of(value);
  if (impl.storage == source.storage) return;
  impl.storage->retired = true;
  // Histories compare versions, and must see this as a write.
  source.storage->version = impl.storage->version + 1;
  impl.storage = source.storage;
  impl.layout = source.layout;
  impl.node = nullptr;
  impl.writes = nullptr;
  moves.fetch_add(1, std::memory_order_release);
}

uint64_t move_count() { return moves.load(std::memory_order_acquire); }

}  // namespace tachy::detail
