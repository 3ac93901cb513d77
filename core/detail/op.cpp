#include <algorithm>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {
namespace {

Device common_device(const OpDef& op, const std::vector<Tensor>& tensors, Device device) {
  for (const Tensor& tensor : tensors) {
    if (tensor.device() != device) {
      refuse("{}: tensors are on different devices: {} and {}", op.name, to_string(device),
             to_string(tensor.device()));
    }
  }
  return device;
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
  if (op.gradient == nullptr || !has_floats(outputs) || !has_floats(inputs)) return;
  if (!history_enabled()) {
    for (const Tensor& output : outputs) impl_of(output).origin = Origin::no_grad;
    return;
  }
  const auto node = std::make_shared<Node>();
  node->op = &op;
  node->attrs = std::move(attrs);
  node->inputs = inputs;
  node->birth = tick();
  node->input_versions.reserve(inputs.size());
  for (const Tensor& input : inputs) node->input_versions.push_back(impl_of(input).storage->version);
  for (const Tensor& output : outputs) {
    TensorImpl& impl = impl_of(output);
    impl.node = node;
    impl.birth = node->birth;
    impl.output_index = node->outputs.size();
    node->outputs.push_back({impl.storage, impl.layout});
    if (!are_views) impl.storage->producer = node;
  }
}

std::vector<Tensor> apply_many(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                               const std::vector<Layout>& outputs) {
  const Device device = inputs.empty() ? Device{} : common_device(op, inputs, inputs.front().device());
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
  common_device(op, inputs, common_device(op, targets, targets.front().device()));
  run_or_record(op, inputs, attrs, targets, true);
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
