#include <pthread.h>

#include <algorithm>
#include <mutex>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/formula.h>

namespace tachy::detail {
namespace {

/// A smaller copy takes about as long as deferring it.
constexpr int64_t kLeastDeferredElements = 1 << 15;

const OpDef kDeferredCopy{"copy", kElementwise | kGradientIgnoresSource,
                          [](const GradContext& c) -> Gradients { return {c.grad()}; }};

/// The copies that have not been made. The lock is held while one is made or its source is read for it, since
/// another thread may rightly write to that source meanwhile.
struct PendingCopies {
  struct Entry {
    std::weak_ptr<Storage> copy;
    const Storage* source;
  };

  static PendingCopies& get() {
    static auto* const pending = [] {
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); }, [] { get().mutex.unlock(); });
      return new PendingCopies;
    }();
    return *pending;
  }

  std::mutex mutex;
  std::vector<Entry> entries;
};

/// The caller holds the lock.
void make_pending_copy(Storage& copy) {
  if (!copy.is_deferred) return;
  const auto& [source, layout] = *copy.deferred_source;
  const std::shared_ptr<Storage> made = Storage::allocate(copy.bytes, copy.device);
  void* const operands[] = {source->at(layout.offset_bytes()), made->data};
  run_once({kDeferredCopy, Formula::single(Fn::copy), {layout}, {Layout::dense(layout.shape, layout.dtype)}},
           operands, copy.device);
  std::swap(copy.data, made->data);
  copy.deferred_source.reset();
  copy.is_deferred = false;
}

}  // namespace

Tensor deferred_clone(const Tensor& x) {
  const std::shared_ptr<Storage>& source = impl_of(x).storage;
  const Layout& layout = layout_of(x);
  if (x.numel() < kLeastDeferredElements || Recorder::current() != nullptr || is_gpu(x.device()) ||
      source->sharing || source->recording != 0) {
    return clone(x);
  }
  make_if_deferred(*source);
  const Layout dense = Layout::dense(layout.shape, layout.dtype);
  const auto copy = std::make_shared<Storage>();
  copy->bytes = dense.extent_bytes();
  copy->deferred_source = std::make_unique<Storage::View>(Storage::View{source, layout});
  copy->is_deferred = true;
  {
    PendingCopies& pending = PendingCopies::get();
    const std::lock_guard lock(pending.mutex);
    std::erase_if(pending.entries, [](const PendingCopies::Entry& entry) { return entry.copy.expired(); });
    pending.entries.push_back({copy, source.get()});
    source->has_deferred_copies = true;
  }
  Tensor result = make_tensor(copy, dense);
  note_history(kDeferredCopy, {x}, Formula::single(Fn::copy), {result});
  return result;
}

void make_if_deferred(Storage& copy) {
  if (!copy.is_deferred) return;
  const std::lock_guard lock(PendingCopies::get().mutex);
  make_pending_copy(copy);
}

void make_copies_of(Storage& source) {
  if (!source.has_deferred_copies) return;
  PendingCopies& pending = PendingCopies::get();
  const std::lock_guard lock(pending.mutex);
  const auto is_own = [&](const PendingCopies::Entry& entry) { return entry.source == &source; };
  for (const PendingCopies::Entry& entry : pending.entries) {
    if (const auto copy = is_own(entry) ? entry.copy.lock() : nullptr) make_pending_copy(*copy);
  }
  std::erase_if(pending.entries, is_own);
  source.has_deferred_copies = false;
}

bool run_on_sources(const OpCall& call, const std::vector<Tensor>& inputs,
                    const std::vector<Tensor>& outputs) {
  const auto is_deferred = [](const Tensor& x) { return impl_of(x).storage->is_deferred.load(); };
  if (!call.op.has(kElementwise) || std::ranges::none_of(inputs, is_deferred)) return false;
  // These come first, since asking for an address may take the lock. Null stands for a deferred input.
  std::vector operands =
      map_to_vector(inputs, [&](const Tensor& x) { return is_deferred(x) ? nullptr : address_of(x); });
  for (const Tensor& output : outputs) operands.push_back(address_of(output));

  const std::lock_guard lock(PendingCopies::get().mutex);
  // Only the whole of a copy is read through.
  for (const Tensor& x : inputs) {
    Storage& copy = *impl_of(x).storage;
    if (copy.is_deferred && layout_of(x) != Layout::dense(copy.deferred_source->layout.shape, x.dtype()))
      make_pending_copy(copy);
  }
  OpCall on_sources = call;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (operands[i] != nullptr) continue;
    const Storage* storage = impl_of(inputs[i]).storage.get();
    if (storage->is_deferred) {
      on_sources.inputs[i] = storage->deferred_source->layout;
      storage = storage->deferred_source->storage.get();
    }
    operands[i] = storage->at(on_sources.inputs[i].offset_bytes());
  }
  run_once(on_sources, operands.data(), Device());
  return true;
}

}  // namespace tachy::detail
