#include <algorithm>
#include <numeric>
#include <utility>

#include <tachy/core/compiler/lifetimes.h>
#include <tachy/core/compiler/program.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/shared_memory.h>

namespace tachy::detail {

Program::Program(Graph graph, const CompileOptions& options, Arena& arena, PackedWeightsCache& packed)
    : graph_(std::move(graph)),
      backend_(backend_for(graph_.device)),
      copies_operands_(backend_.freezes_addresses()),
      arena_(arena),
      arguments_(graph_.arguments.size()),
      results_(graph_.results.size()) {
  if (options.profile) seconds_.resize(graph_.code.size());
  for (const Instruction& instruction : graph_.code) kernels_.push_back(backend_.bind(instruction.call()));
  for (const Instruction& instruction : graph_.packing) {
    packed_.push_back(packed.find_or_add(graph_, instruction));
    graph_.buffers[instruction.outputs.front().buffer].storage = packed_.back()->storage();
  }
  lay_out();
  link();
}

void Program::lay_out() {
  const Usage usage(graph_);
  const std::vector workspaces = map_to_vector(kernels_, &Kernel::workspace_bytes);
  const ArenaPlan plan = plan_arena(lifetimes_of(graph_, workspaces, backend_.alignment()));
  arena_bytes_ = plan.bytes;
  for (const auto& weights : packed_) arena_bytes_ = std::max(arena_bytes_, weights->workspace_bytes());
  workspace_offsets_.assign(plan.offsets.begin() + std::ssize(graph_.buffers), plan.offsets.end());

  std::vector<Slot*> slots(graph_.buffers.size());
  for (size_t i = 0; i < arguments_.size(); ++i) slots[graph_.arguments[i].buffer] = &arguments_[i];
  for (size_t i = 0; i < results_.size(); ++i) slots[graph_.results[i].buffer] = &results_[i];
  for (int i = 0; i < std::ssize(graph_.buffers); ++i) {
    Buffer& buffer = graph_.buffers[i];
    const bool written = !usage.writers(i).empty();
    if (slots[i] != nullptr) slots[i]->written = written;
    if (slots[i] != nullptr && copies_operands_ && (written || !usage.readers(i).empty()))
      slots[i]->own = buffer.storage = Storage::allocate(buffer.bytes, graph_.device);
    if (buffer.kind != Buffer::Kind::captured) continue;
    captured_.push_back(buffer.storage.get());
    if (written) written_.push_back(buffer.storage.get());
    if (buffer.storage->device != graph_.device) add_mirror(buffer, written);
  }
  std::ranges::sort(captured_);
  std::ranges::sort(written_);
  for (const Storage* target : written_) {
    const auto overlaps = [&](const Storage* other) {
      return other != target && may_overlap(*target, *other);
    };
    if (target->sharing && std::ranges::any_of(captured_, overlaps)) {
      refuse(
          "compile: the function writes to memory that it also uses through another from_dlpack(); "
          "import the memory once, and take views of that tensor");
    }
  }
  if (std::ranges::any_of(arguments_, &Slot::written)) by_address_.resize(arguments_.size());
  std::iota(by_address_.begin(), by_address_.end(), 0);

  std::vector<size_t> firsts;
  for (const Instruction& instruction : graph_.code) {
    firsts.push_back(operands_.size());
    for (const auto* values : {&instruction.inputs, &instruction.outputs}) {
      for (const auto& [buffer, layout] : *values) {
        const Storage* own = graph_.buffers[buffer].storage.get();
        const size_t offset = layout.offset_bytes();
        if (own == nullptr) {
          (slots[buffer] != nullptr ? slots[buffer]->patches : arena_patches_)
              .push_back({operands_.size(), plan.offsets[buffer] + offset});
        }
        operands_.push_back(own != nullptr ? own->at(offset) : nullptr);
      }
    }
  }
  for (size_t i = 0; i < kernels_.size(); ++i)
    steps_.push_back({kernels_[i].get(), &operands_[firsts[i]], nullptr, graph_.code[i].lane});
}

void Program::link() {
  std::byte* const start = arena_.reserve(arena_bytes_, graph_.device);
  if (executable_ && start == arena_start_) return;
  executable_ = nullptr;
  arena_start_ = start;
  for (const Patch& patch : arena_patches_) operands_[patch.operand] = start + patch.offset;
  for (size_t i = 0; i < steps_.size(); ++i) steps_[i].workspace = start + workspace_offsets_[i];
  executable_ = backend_.link(steps_);
}

size_t Program::own_bytes() const {
  constexpr size_t kKernelBytes = 1024;
  size_t bytes = sizeof(Program) + graph_.bytes() + kernels_.size() * kKernelBytes;
  for (const Mirror& mirror : mirrors_) bytes += mirror.own->bytes;
  return bytes;
}

size_t Program::reused_bytes() const {
  size_t bytes = 0;
  for (const Value& result : graph_.results) bytes += 2 * result.layout.extent_bytes();
  return bytes;
}

void Program::add_mirror(Buffer& buffer, bool written) {
  const auto own = Storage::allocate(buffer.bytes, graph_.device);
  mirrors_.push_back({std::exchange(buffer.storage, own), own, written});
  if (!written) return;
  warn_once(
      fmt::format("a function compiled for {} writes to a tensor on the CPU, so each call waits for it; make "
                  "its modules, parameters and Rngs on the GPU",
                  to_string(graph_.device)));
}

bool Program::accepts(std::span<const Tensor> arguments) const {
  // Comparing whole Shapes would take two calls of memcmp().
  const auto fits = [](const Tensor& tensor, const Value& value) {
    const Layout& given = impl_of(tensor).layout;
    if (given.dtype != value.layout.dtype || given.rank() != value.layout.rank()) return false;
    for (int axis = 0; axis < given.rank(); ++axis) {
      if (given.shape[axis] != value.layout.shape[axis] || given.strides[axis] != value.layout.strides[axis])
        return false;
    }
    return true;
  };
  return std::ranges::equal(arguments, graph_.argument_devices, {}, &Tensor::device) &&
         std::ranges::equal(arguments, graph_.arguments, fits);
}

// The passes assumed that different buffers are different memory.
void Program::check_aliasing(std::span<const Tensor> arguments) {
  const auto refuse_argument = [](size_t i) {
    refuse(
        "compile: tensor {} of the arguments shares memory with another tensor that the function uses, and "
        "it writes to one of them; pass a clone()",
        i + 1);
  };
  bool any_shared = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Storage* storage = impl_of(arguments[i]).storage.get();
    if (arguments_[i].written ? std::ranges::binary_search(captured_, storage)
                              : std::ranges::binary_search(written_, storage)) {
      refuse_argument(i);
    }
    any_shared |= storage->sharing != nullptr;
  }
  for (const Storage* storage : any_shared ? std::span(captured_) : std::span<const Storage*>()) {
    for (size_t i = 0; storage->sharing && i < arguments.size(); ++i) {
      if (may_overlap(*storage, *impl_of(arguments[i]).storage) &&
          (arguments_[i].written || std::ranges::binary_search(written_, storage))) {
        refuse_argument(i);
      }
    }
  }
  if (by_address_.empty()) return;
  // One sweep in order of address, keeping the end of all arguments so far and of the last written one.
  const auto begin_of = [&](size_t i) { return reinterpret_cast<uintptr_t>(address_of(arguments[i])); };
  std::ranges::sort(by_address_, {}, begin_of);
  uintptr_t end = 0;
  uintptr_t written_end = 0;
  size_t written = 0;
  for (const size_t i : by_address_) {
    if (arguments[i].numel() == 0) continue;
    const uintptr_t begin = begin_of(i);
    if (begin < written_end) refuse_argument(written);
    if (arguments_[i].written && begin < end) refuse_argument(i);
    end = std::max(end, begin + layout_of(arguments[i]).extent_bytes());
    if (arguments_[i].written) std::tie(written, written_end) = std::pair(i, end);
  }
}

void Program::Unpool::operator()(Tensor* tensor) const {
  impl_of(*tensor).is_pooled = false;
  delete tensor;
}

Tensor Program::unused_result(size_t index) {
  std::array<Pooled, 2>& pool = results_[index].pool;
  const auto is_unused = [](const Pooled& tensor) {
    if (!tensor) return false;
    const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(*tensor);
    return impl.use_count() == 1 && impl->storage.use_count() == 1 && !impl->is_parameter;
  };
  if (!is_unused(pool[0])) std::swap(pool[0], pool[1]);
  const bool is_new = !is_unused(pool[0]);
  const Layout& layout = graph_.results[index].layout;
  Tensor result = is_new ? allocate_tensor(layout.shape, layout.dtype, graph_.device) : *pool[0];
  TensorImpl& impl = impl_of(result);
  if (is_new && reuses_results_) {
    pool[0].reset(new Tensor(result));
    impl.is_pooled = true;
  }
  impl.sequence_number = tick();
  impl.origin = Origin::compiled;
  return result;
}

void Program::point(const Slot& slot, const Tensor& tensor) {
  auto* address = static_cast<std::byte*>(address_of(tensor));
  for (const Patch& patch : slot.patches) operands_[patch.operand] = address + patch.offset;
}

void Program::run(std::span<const Tensor> arguments, std::vector<Tensor>& results) {
  check_aliasing(arguments);
  link();
  if (copies_operands_) copy_in(arguments);
  const auto before_write = [](Storage& storage) {
    make_copies_of(storage);
    storage.note_write();
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    point(arguments_[i], arguments[i]);
    if (arguments_[i].written) before_write(*impl_of(arguments[i]).storage);
  }
  for (size_t i = 0; i < results_.size(); ++i) point(results_[i], results.emplace_back(unused_result(i)));
  for (Storage* storage : written_) before_write(*storage);
  for (const auto& weights : packed_) weights->refresh(arena_start_);
  if (++runs_ == 2) std::ranges::fill(seconds_, 0);
  seconds_.empty() ? executable_->run() : backend_.run_timed(steps_, seconds_);
  if (copies_operands_) copy_out(arguments, std::span(results).last(results_.size()));
}

void Program::copy_in(std::span<const Tensor> arguments) {
  for (Mirror& mirror : mirrors_) {
    if (mirror.version != mirror.host->version || mirror.host->sharing)
      backend_.upload(mirror.own->data, mirror.host->data, mirror.own->bytes);
    mirror.version = mirror.host->version;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& own = arguments_[i].own;
    if (!own) continue;
    const void* given = address_of(arguments[i]);
    is_gpu(arguments[i].device()) ? backend_.copy(own->data, given, own->bytes)
                                  : backend_.upload(own->data, given, own->bytes);
  }
}

void Program::copy_out(std::span<const Tensor> arguments, std::span<const Tensor> results) {
  const auto copy = [&](const Slot& slot, const Tensor& tensor) {
    if (!slot.written) return;
    const Storage& own = *slot.own;
    is_gpu(tensor.device()) ? backend_.copy(address_of(tensor), own.data, own.bytes)
                            : backend_.download(address_of(tensor), own.data, own.bytes);
  };
  for (size_t i = 0; i < arguments.size(); ++i) copy(arguments_[i], arguments[i]);
  for (size_t i = 0; i < results.size(); ++i) copy(results_[i], results[i]);
  for (Mirror& mirror : mirrors_) {
    if (mirror.written) backend_.download(mirror.host->data, mirror.own->data, mirror.own->bytes);
    mirror.version = mirror.host->version;
  }
}

std::vector<double> Program::mean_seconds() const {
  return map_to_vector(seconds_, [&](double total) { return total / std::max<int64_t>(runs_ - 1, 1); });
}

}  // namespace tachy::detail
