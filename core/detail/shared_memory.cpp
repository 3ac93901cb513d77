#include <xxhash.h>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {
namespace {

const OpDef kSavedCopy{"saved_copy", 0, [](const GradContext& c) -> Gradients { return {c.grad()}; }};

uint64_t checksum_of(const Storage& storage) {
  if (!is_gpu(storage.device)) return XXH3_64bits(storage.data, storage.bytes);
  std::vector<std::byte> host(storage.bytes);
  backend_for(storage.device).download(host.data(), storage.data, storage.bytes);
  return XXH3_64bits(host.data(), host.size());
}

/// A view without gaps keeps its strides, since they choose the method of a product, and so its bits.
Tensor allocate_copy_of(const Tensor& x) {
  Layout layout = layout_of(x);
  layout.offset = 0;
  if (layout.is_broadcast() || layout.extent_bytes() != layout.numel() * size_of(layout.dtype))
    layout = Layout::dense(layout.shape, layout.dtype);
  return make_tensor(Storage::allocate(layout.extent_bytes(), x.device()), layout);
}

}  // namespace

Tensor adopt_memory(void* data, const Layout& layout, std::shared_ptr<void> owner) {
  auto storage = std::make_shared<Storage>();
  storage->data = data;
  storage->bytes = layout.extent_bytes();
  storage->sharing = std::make_unique<Sharing>(Sharing{std::move(owner)});
  return make_tensor(std::move(storage), layout);
}

void share_memory(const Tensor& tensor) {
  Storage& storage = *impl_of(tensor).storage;
  make_if_deferred(storage);
  make_copies_of(storage);
  synchronize(storage.device);
  if (!storage.sharing)
    storage.sharing = std::make_unique<Sharing>(Sharing{{}, tick(), checksum_of(storage)});
}

bool may_overlap(const Storage& a, const Storage& b) {
  return &a == &b || (a.sharing && b.sharing && a.at(0) < b.at(b.bytes) && b.at(0) < a.at(a.bytes));
}

// No foreign write can fall between a program's forward and backward pass, so a recording needs no copies.
std::vector<Tensor> inputs_to_save(const OpDef& op, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> saved = inputs;
  for (size_t i = op.has(kView | kReadsPart | kGradientIgnoresSource) ? 1 : 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (!impl_of(input).storage->sharing || &op == &kSavedCopy || Recorder::current() != nullptr) continue;
    saved[i] = allocate_copy_of(input);
    copy_into(saved[i], input);
    note_history(kSavedCopy, {input}, {}, {saved[i]});
  }
  return saved;
}

const Tensor& original_of(const Tensor& saved) {
  const Node* node = impl_of(saved).node.get();
  return node != nullptr && node->op == &kSavedCopy && !node->released ? node->inputs.front() : saved;
}

bool has_foreign_write(const Storage& storage, const Node& node) {
  return storage.sharing && node.sequence_number < storage.sharing->since &&
         checksum_of(storage) != storage.sharing->checksum;
}

}  // namespace tachy::detail
