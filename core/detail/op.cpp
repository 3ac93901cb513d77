#include <algorithm>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {
namespace {

/// The GPU that any of them is on, or else `device`.
Device common_device(const OpDef& op, const std::vector<Tensor>& tensors, Device device) {
  for (const Tensor& tensor : tensors) {
    const Device own = tensor.device();
    if (!is_gpu(own)) continue;
    if (is_gpu(device) && own != device)
      refuse("{}: tensors are on different GPUs: {} and {}", op.name, to_string(device), to_string(own));
    device = own;
  }
  return device;
}

/// All of them on `device`, or nothing if none needs a copy. A recording settles its devices when it ends.
std::optional<std::vector<Tensor>> brought_to(Device device, const std::vector<Tensor>& tensors) {
  if (std::ranges::all_of(tensors, [&](const Tensor& tensor) { return tensor.device() == device; }) ||
      Recorder::current() != nullptr) {
    return std::nullopt;
  }
  std::vector<Tensor> copies = tensors;
  for (Tensor& tensor : copies) tensor = tensor.to(device);
  return copies;
}

void run_or_record(const OpDef& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                   const std::vector<Tensor>& outputs, bool in_place) {
  if (std::ranges::all_of(outputs, [](const Tensor& output) { return output.numel() == 0; })) return;
  if (Recorder* recorder = Recorder::current()) return recorder->record(op, inputs, attrs, outputs, in_place);

  OpCall call{op, attrs, {}, {}};
  std::vector<void*> operands;
  operands.reserve(inputs.size() + outputs.size());
  call.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    call.inputs.push_back(layout_of(input));
    operands.push_back(address_of(input));
  }
  for (const Tensor& output : outputs) {
    call.outputs.push_back(layout_of(output));
    operands.push_back(address_of(output));
  }
  run_once(call, operands.data(), outputs.front().device());
}

Tensor new_output(const OpDef& op, const Shape& shape, DType dtype, Device device) {
  check_shape(op.name, shape);
  Recorder* recorder = Recorder::current();
  return recorder != nullptr ? recorder->temporary(shape, dtype, device)
                             : allocate_tensor(shape, dtype, device);
}

bool has_floats(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) { return is_floating(tensor.dtype()); });
}

}  // namespace

void run_once(const OpCall& call, void* const* operands, Device device) {
  Backend& backend = backend_for(device);
  const std::unique_ptr<Kernel> kernel = backend.bind(call);
  const size_t bytes = kernel->workspace_bytes();
  const auto workspace = bytes > 0 ? Storage::allocate(bytes, device) : nullptr;
  backend.run({kernel.get(), operands, workspace ? workspace->data : nullptr});
}

void note_history(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                  const std::vector<Tensor>& outputs, bool are_views) {
  if (op.gradient == nullptr || !has_floats(outputs) || !has_floats(inputs)) {
    if (history_enabled() && Recorder::current() == nullptr) pass_on_weight(inputs, outputs);
    return;
  }
  if (!history_enabled()) {
    for (const Tensor& output : outputs) impl_of(output).origin = Origin::no_grad;
    return;
  }
  const auto node = std::make_shared<Node>();
  node->op = &op;
  node->attrs = std::move(attrs);
  node->inputs = inputs;
  node->sequence_number = tick();
  node->input_versions.reserve(inputs.size());
  for (const Tensor& input : inputs) node->input_versions.push_back(impl_of(input).storage->version);
  for (const Tensor& output : outputs) {
    TensorImpl& impl = impl_of(output);
    impl.node = node;
    impl.sequence_number = node->sequence_number;
    impl.output_index = node->outputs.size();
    node->outputs.push_back({impl.storage, impl.layout});
    if (!are_views) impl.storage->producer = node;
  }
  if (Recorder::current() == nullptr) watch_weights(node, outputs, are_views);
}

std::vector<Tensor> apply_many(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                               const std::vector<Layout>& outputs) {
  const Device device = common_device(op, inputs, {});
  if (const auto copies = brought_to(device, inputs))
    return apply_many(op, *copies, std::move(attrs), outputs);
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const Layout& layout : outputs) results.push_back(new_output(op, layout.shape, layout.dtype, device));
  run_or_record(op, inputs, attrs, results, false);
  note_history(op, inputs, std::move(attrs), results, false);
  return results;
}

Tensor apply(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs, const Shape& shape,
             DType dtype) {
  return apply_many(op, inputs, std::move(attrs), {Layout{dtype, shape, {}}}).front();
}

Tensor generate(const OpDef& op, Attrs attrs, const Shape& shape, DType dtype, Device device) {
  Tensor result = new_output(op, shape, dtype, device);
  run_or_record(op, {}, attrs, {result}, false);
  return result;
}

void apply_in_place(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                    const std::vector<Tensor>& targets) {
  const auto copies = brought_to(targets.front().device(), inputs);
  run_or_record(op, copies ? *copies : inputs, attrs, targets, true);
  for (const Tensor& target : targets) impl_of(target).storage->note_write();
}

std::vector<Tensor> apply_views(const OpDef& op, const Tensor& x, Attrs attrs,
                                const std::vector<Layout>& views) {
  std::vector<Tensor> results;
  results.reserve(views.size());
  for (const Layout& view : views) results.push_back(make_tensor(impl_of(x).storage, view));
  note_history(op, {x}, std::move(attrs), results, true);
  return results;
}

Tensor apply_view(const OpDef& op, const Tensor& x, Attrs attrs, const Layout& view) {
  return apply_views(op, x, std::move(attrs), {view}).front();
}

}  // namespace tachy::detail
