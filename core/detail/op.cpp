#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/detail/write_history.h>
#include <tachy/core/ops.h>

namespace tachy::detail {
namespace {

/// The GPU that any of the tensors is on, or else `device`.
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

/// Copies of the tensors on `device`. Nothing if all are there, or if a compiled program will copy them.
std::optional<std::vector<Tensor>> copies_on(Device device, const std::vector<Tensor>& tensors) {
  if (std::ranges::all_of(tensors, [&](const Tensor& tensor) { return tensor.device() == device; }) ||
      Recorder::current() != nullptr) {
    return std::nullopt;
  }
  return map_to_vector(tensors, [&](const Tensor& tensor) { return tensor.to(device); });
}

std::vector<Layout> layouts_of(const std::vector<Tensor>& tensors) {
  return map_to_vector(tensors, layout_of);
}

/// An op whose outputs are all empty runs neither a kernel nor a decomposition.
bool is_empty(const OpCall& call) {
  return std::ranges::all_of(call.outputs, [](const Layout& output) { return output.numel() == 0; });
}

void run_or_record(const OpCall& call, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                   bool in_place) {
  if (is_empty(call)) return;
  if (Recorder* recorder = Recorder::current())
    return recorder->record(call.op, inputs, call.attrs, outputs, in_place);
  if (run_on_sources(call, inputs, outputs)) return;
  std::vector<void*> operands;
  operands.reserve(inputs.size() + outputs.size());
  for (const Tensor& input : inputs) operands.push_back(address_of(input));
  for (const Tensor& output : outputs) operands.push_back(address_of(output));
  run_once(call, operands.data(), outputs.front().device());
}

/// The devices of this thread's PrimitivesOnly guards.
thread_local std::vector<Device> primitives_only;

/// Whether an op on tensors of `device` is decomposed. A recording that has met a GPU runs all its ops there.
bool is_decomposed(const OpCall& call, Device device) {
  if (call.op.decomposition == nullptr || is_empty(call)) return false;
  const Recorder* recorder = Recorder::current();
  if (recorder != nullptr && recorder->target() != nullptr) return !recorder->target()->supports(call);
  return !has_kernel(call, recorder == nullptr || is_gpu(device) ? device : recorder->device());
}

/// The results of the op's decomposition, as a kernel would give them: contiguous, and each in new memory.
std::vector<Tensor> decompose(const OpCall& call, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results = call.op.decomposition(inputs, call);
  if (!std::ranges::equal(results, call.outputs, {}, &Tensor::shape, &Layout::shape))
    fail("{}: its decomposition does not give the shapes of its outputs", call.op.name);
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor& result = results[i] = results[i].to(call.outputs[i].dtype);
    const auto is_shared = [&](const Tensor& x) { return impl_of(x).storage == impl_of(result).storage; };
    if (!result.is_contiguous() || std::ranges::any_of(inputs, is_shared) ||
        std::ranges::any_of(std::span(results).first(i), is_shared)) {
      result = clone(result);
    }
  }
  return results;
}

Tensor new_output(const Layout& layout, Device device) {
  Recorder* recorder = Recorder::current();
  return recorder != nullptr ? recorder->temporary(layout, device)
                             : allocate_tensor(layout.shape, layout.dtype, device);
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

PrimitivesOnly::PrimitivesOnly(Device device) { primitives_only.push_back(device); }
PrimitivesOnly::~PrimitivesOnly() { primitives_only.pop_back(); }

bool has_kernel(const OpCall& call, Device device) {
  return call.op.decomposition == nullptr || call.op.has(kElementwise) ||
         (std::ranges::count(primitives_only, device) == 0 && backend_for(device).supports(call));
}

Gradients OpDef::differentiate(const GradContext& context) const {
  if (gradient != nullptr) return gradient(context);
  std::vector<Tensor> inputs = context.inputs();
  OpCall call{*this, context.attrs(), {}, layouts_of(context.outputs())};
  if (is_empty(call)) return {};
  std::vector<Tensor> wanted;
  std::vector<Tensor> outputs;
  {
    // The caller of grad() may hold a NoGrad, but the decomposition must leave a history.
    const NoGrad restores_mode;
    history_enabled() = true;
    // Clones make vjp() give partial derivatives, even if one input was computed from another.
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (context.needs(i)) inputs[i] = wanted.emplace_back(clone(inputs[i]));
    }
    call.inputs = layouts_of(inputs);
    // vjp() refuses an integer output. Converted to a float, it still passes no gradient to the inputs.
    for (const Tensor& output : decompose(call, inputs))
      outputs.push_back(output.to(std::max(output.dtype(), DType::bfloat16)));
  }
  const std::vector<Tensor> found = vjp(outputs, context.grads(), wanted);
  Gradients gradients(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (context.needs(i)) gradients[i] = found[next++];
  }
  return gradients;
}

void note_history(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                  const std::vector<Tensor>& outputs) {
  const bool is_differentiable = op.gradient != nullptr || op.decomposition != nullptr;
  if (!is_differentiable || !has_floats(outputs) || !has_floats(inputs)) {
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
  node->inputs = inputs_to_save(op, inputs);
  // A view keeps its base, through which it sees later writes too.
  for (Tensor& input : node->inputs) {
    if (impl_of(input).storage->has_write_history && !op.has(kView)) input = with_writes(input);
  }
  node->sequence_number = tick();
  node->input_versions =
      map_to_vector(node->inputs, [](const Tensor& x) { return impl_of(x).storage->version; });
  for (const Tensor& output : outputs) {
    TensorImpl& impl = impl_of(output);
    impl.node = node;
    impl.sequence_number = node->sequence_number;
    impl.output_index = node->outputs.size();
    node->outputs.push_back({impl.storage, impl.layout});
    if (!op.has(kView)) impl.storage->producer = node;
  }
  if (Recorder::current() == nullptr) watch_weights(node, outputs, op.has(kView));
}

std::vector<Tensor> apply_many(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                               std::vector<Layout> outputs) {
  const Device device = common_device(op, inputs, {});
  if (const auto copies = copies_on(device, inputs))
    return apply_many(op, *copies, std::move(attrs), outputs);
  OpCall call{op, attrs, layouts_of(inputs), std::move(outputs)};
  for (Layout& layout : call.outputs) {
    check_shape(op.name, layout.shape);
    layout = Layout::dense(layout.shape, layout.dtype);
  }
  std::vector<Tensor> results;
  if (is_decomposed(call, device)) {
    results = decompose(call, inputs);
    if (op.gradient == nullptr || op.has(kGradientNeedsKernel)) return results;
    for (Tensor& result : results) result = detach(std::move(result));
  } else {
    results = map_to_vector(call.outputs, [&](const Layout& x) { return new_output(x, device); });
    run_or_record(call, inputs, results, false);
  }
  note_history(op, inputs, std::move(attrs), results);
  return results;
}

Tensor apply(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs, const Shape& shape,
             DType dtype) {
  return apply_many(op, inputs, std::move(attrs), {Layout{dtype, shape, {}}}).front();
}

Tensor apply_for_input(const OpDef& op, const std::vector<Tensor>& inputs, const GradContext& c, size_t i) {
  return apply_many(op, inputs, c.attrs(), {c.input_layout(i)}).front();
}

Tensor generate(const OpDef& op, const Attrs& attrs, const Shape& shape, DType dtype, Device device) {
  check_shape(op.name, shape);
  Tensor result = new_output(Layout::dense(shape, dtype), device);
  run_or_record({op, attrs, {}, {layout_of(result)}}, {}, {result}, false);
  return result;
}

void apply_in_place(const OpDef& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                    const std::vector<Tensor>& targets) {
  const Device device = targets.front().device();
  if (const auto copies = copies_on(device, inputs)) return apply_in_place(op, *copies, attrs, targets);
  const OpCall call{op, attrs, layouts_of(inputs), layouts_of(targets)};
  if (is_decomposed(call, device)) {
    std::vector<Tensor> operands = inputs;
    operands.insert(operands.end(), targets.begin(), targets.end());
    op.decomposition(operands, call);
    return;
  }
  for (const Tensor& target : targets) make_copies_of(*impl_of(target).storage);
  run_or_record(call, inputs, targets, true);
  for (const Tensor& target : targets) impl_of(target).storage->note_write();
}

std::vector<Tensor> apply_views(const OpDef& op, const Tensor& x, Attrs attrs,
                                const std::vector<Layout>& views) {
  std::vector results =
      map_to_vector(views, [&](const Layout& view) { return make_tensor(impl_of(x).storage, view); });
  if (Recorder::keeps_views()) Recorder::current()->record(op, {x}, attrs, results, false);
  note_history(op, {x}, std::move(attrs), results);
  return results;
}

}  // namespace tachy::detail
