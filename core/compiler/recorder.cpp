#include <algorithm>
#include <utility>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/write_history.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {
namespace {

thread_local Recorder* current_recorder = nullptr;

}  // namespace

Recorder* Recorder::current() { return current_recorder; }

bool Recorder::keeps_views() {
  return current_recorder != nullptr && current_recorder->target_ != nullptr &&
         current_recorder->target_->keeps_views;
}

// The program serves every later call, so a NoGrad around the first call must not affect the recording.
Recorder::Recorder(Device device, const ExportTarget* target) : target_(target) {
  history_enabled() = true;
  recording_.graph.device = device;
  current_recorder = this;
}

Recorder::~Recorder() { current_recorder = nullptr; }

void Recorder::note_device(Device device) {
  Device& own = recording_.graph.device;
  if (is_gpu(device) && is_gpu(own) && device != own)
    refuse("compile: a function must stay on one GPU, but it uses {} and {}", to_string(own),
           to_string(device));
  if (is_gpu(device)) own = device;
}

Tensor Recorder::tracer(Buffer::Kind kind, const Layout& layout, Device device) {
  note_device(device);
  const auto storage = std::make_shared<Storage>();
  storage->bytes = layout.extent_bytes();
  storage->device = device;
  storage->recording = id_;
  storage->buffer = recording_.graph.add_buffer({kind, storage->bytes}, layout).buffer;
  tracers_.push_back(storage);
  return make_tensor(storage, layout);
}

Tensor Recorder::argument(const Tensor& given) {
  Layout layout = layout_of(given);
  layout.offset = 0;  // so that one program serves all the slices of a data set
  Tensor tensor = tracer(Buffer::Kind::argument, layout, given.device());
  recording_.graph.arguments.push_back(value_of(tensor));
  arguments_.push_back(tensor);
  recording_.graph.argument_devices.push_back(given.device());
  return tensor;
}

void Recorder::add_constant(const Tensor& tensor) {
  recording_.graph.buffers[value_of(tensor).buffer].kind = Buffer::Kind::constant;
}

Value Recorder::value_of(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  if (impl.storage->recording == id_) return {impl.storage->buffer, impl.layout};
  if (impl.storage->recording != 0) refuse_escaped_tracer(*impl.storage);
  if (!impl.is_parameter && is_floating(tensor.dtype())) {
    const Tensor* base = &tensor;
    while (impl_of(*base).node && impl_of(*base).node->op->has(kView))
      base = &impl_of(*base).node->inputs.front();
    if (impl_of(*base).sequence_number < id_) captured_bases_.try_emplace(impl.storage.get(), *base);
  }
  const auto [entry, added] = real_buffers_.try_emplace(impl.storage.get());
  if (added) {
    make_if_deferred(*impl.storage);
    note_device(impl.storage->device);
    entry->second =
        recording_.graph.add_buffer({Buffer::Kind::captured, impl.storage->bytes, impl.storage}, {}).buffer;
  }
  return {entry->second, impl.layout};
}

void Recorder::record(const OpDef& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                      const std::vector<Tensor>& outputs, bool in_place) {
  const auto value = [&](const Tensor& tensor) { return value_of(tensor); };
  recording_.graph.code.push_back(
      {&op, attrs, map_to_vector(inputs, value), map_to_vector(outputs, value), in_place});
  if (locate_) recording_.locations.push_back(locate_());
}

void Recorder::note_switch(const std::shared_ptr<bool>& value) {
  if (seen_switches_.insert(value.get()).second) recording_.switches.push_back({value, *value, *value});
}

std::optional<size_t> Recorder::position_of(const Tensor& tensor) const {
  const auto number_of = [](const Tensor& x) { return impl_of(x).sequence_number; };
  const auto found = std::ranges::lower_bound(arguments_, number_of(tensor), {}, number_of);
  if (found == arguments_.end() || number_of(*found) != number_of(tensor)) return std::nullopt;
  return found - arguments_.begin();
}

void Recorder::note_differentiated(const Tensor& tensor) {
  if (impl_of(tensor).sequence_number < id_) {
    recording_.boundary.add_captured(tensor);
    differentiated_.insert(impl_of(tensor).storage.get());
  }
  if (const auto position = position_of(tensor)) recording_.boundary.add_argument(*position);
}

void Recorder::note_reached(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  if (!impl.is_parameter && (impl.storage->recording == 0 || impl.storage->buffer < std::ssize(arguments_)))
    reached_.insert(impl.storage.get());
}

void Recorder::note_outer_write(OuterWrite write, const Tensor& version) {
  const Storage* const own = impl_of(version).storage.get();
  std::vector<Tensor> captured;
  std::unordered_set<const void*> seen;
  std::vector pending{&version};
  for (; !pending.empty() && visits_left_ > 0; --visits_left_) {
    const Tensor& tensor = *pending.back();
    pending.pop_back();
    const TensorImpl& impl = impl_of(tensor);
    if (!is_floating(tensor.dtype()) || !seen.insert(&impl).second) continue;
    if (impl.node && has_made(*impl.node)) {
      if (!seen.insert(impl.node.get()).second) continue;
      for (const Tensor& input : impl.node->inputs) pending.push_back(&input);
    } else if (impl.storage.get() == own) {
      continue;
    } else if (impl.sequence_number < id_) {
      captured.push_back(tensor);
      write.from_captured.push_back(impl.storage.get());
    } else if (const auto position = position_of(tensor)) {
      write.from_arguments.push_back(*position);
    }
  }
  if (!pending.empty()) {  // the search was cut short, so anything may be behind the write
    for (const auto& [storage, buffer] : real_buffers_) write.from_captured.push_back(storage);
    for (size_t i = 0; i < arguments_.size(); ++i) write.from_arguments.push_back(i);
  }
  std::ranges::sort(write.from_captured);
  write.from_captured.erase(std::unique(write.from_captured.begin(), write.from_captured.end()),
                            write.from_captured.end());
  write.from_captured = *SourceFinder().find(captured, write.from_captured);
  recording_.boundary.add_write(std::move(write));
}

void Recorder::note_outer_tensors() {
  for (const auto& [base, version] : versions_) {
    captured_bases_.erase(base->storage.get());
    if (!differentiated_.contains(base->storage.get())) note_outer_write({TensorAccess::wrap(base)}, version);
  }
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const Storage* storage = impl_of(arguments_[i]).storage.get();
    if (!storage->has_write_history) continue;
    note_outer_write({{}, i}, with_writes(arguments_[i]));
    if (!reached_.contains(storage)) recording_.boundary.exempt_argument(i);
  }
  for (const auto& [storage, base] : captured_bases_) {
    if (reached_.contains(storage) && !differentiated_.contains(storage))
      recording_.boundary.add_reached(base);
  }
}

void Recorder::check_backward_through(const Node& node) const {
  if (has_made(node) || node.op->has(kView)) return;
  refuse(
      "compile: grad reaches back to {}, which ran outside the function, so a replay would use its old "
      "values; move it inside, or detach() its result",
      node.op->name);
}

Recording Recorder::finish(std::vector<Tensor> results, Escapes escapes) {
  for (const Tensor& result : results) {
    const Value copy = value_of(convert(result, result.dtype()));
    recording_.graph.buffers[copy.buffer].kind = Buffer::Kind::result;
    recording_.graph.results.push_back(copy);
  }
  results.clear();
  if (target_ == nullptr) note_outer_tensors();
  versions_.clear();
  arguments_.clear();
  for (const std::weak_ptr<Storage>& tracer : tracers_) {
    if (escapes == Escapes::refused_at_once && !tracer.expired()) refuse_escaped_tracer(*tracer.lock());
  }
  for (SwitchUse& use : recording_.switches) use.after = std::exchange(*use.value, use.before);
  return std::move(recording_);
}

void refuse_escaped_tracer(const Storage& tracer) {
  refuse(
      "compile: a tensor made inside the function{} was kept outside it, and a replay would not update it; "
      "return it, or write it into an existing tensor with assign()",
      tracer.made_at ? fmt::format(", at {},", *tracer.made_at) : std::string());
}

}  // namespace tachy::detail
