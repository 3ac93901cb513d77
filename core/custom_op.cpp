#include <tachy/core/autodiff.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

Gradients custom_gradient(const GradContext& c) {
  const auto& op = c.attrs().as<CustomOp>();
  if (!op.gradient) refuse("grad: the op '{}' has no gradient", op.name);
  const std::vector<Tensor> inputs = c.inputs();
  Gradients result = op.gradient(inputs, c.outputs(), c.grads());
  if (result.size() != inputs.size()) {
    refuse("{}: its gradient gave {} tensors for {} inputs", op.name, result.size(), inputs.size());
  }
  for (size_t i = 0; i < result.size(); ++i) {
    if (!result[i].defined()) continue;
    if (result[i].shape() != inputs[i].shape()) {
      refuse("{}: input {} and its gradient differ in shape: {} and {}", op.name, i,
             to_string(inputs[i].shape()), to_string(result[i].shape()));
    }
    result[i] = result[i].to(inputs[i].dtype());
  }
  return result;
}
const OpDef kCustom{"a custom op", kCallsHost, custom_gradient};

Gradients no_gradient(const GradContext& c) {
  refuse("grad: the host kernel '{}' has no derivative; wrap it in a CustomOp that has a gradient",
         c.attrs().as<HostKernelAttrs>().name);
}

}  // namespace

const OpDef detail::ops::host_kernel{"host_kernel", kCallsHost, no_gradient};

std::vector<Tensor> CustomOp::operator()(const Tensors& inputs) const {
  if (!forward) refuse("the op '{}' has no forward function", name);
  std::vector<Tensor> outputs = forward(inputs);
  // New memory, in case forward() returned an input or a tensor that it keeps. compile() drops the copy.
  for (Tensor& output : outputs) output = detach(clone(output));
  note_history(kCustom, inputs, *this, outputs);
  return outputs;
}

void* HostArray::checked(DType wanted) const {
  if (wanted != dtype_)
    refuse("HostArray::values: the array is {}, not {}", to_string(dtype_), to_string(wanted));
  return data_;
}

std::vector<Tensor> host_kernel(std::string name, const std::vector<Tensor>& inputs,
                                const std::vector<TensorSpec>& outputs, HostFunction function) {
  if (!function || outputs.empty())
    refuse("host_kernel: '{}' needs a function and at least one output", name);
  const auto layout = [](const TensorSpec& output) { return Layout{output.dtype, output.shape, {}}; };
  // The function expects the types of the CPU, where a convolution does not turn float32 into bfloat16.
  const auto readable = [](const Tensor& x) { return is_floating(x.dtype()) ? as_floating(x) : x; };
  return apply_many(ops::host_kernel, map_to_vector(inputs, readable),
                    HostKernelAttrs{std::move(name), std::move(function)}, map_to_vector(outputs, layout));
}

}  // namespace tachy
