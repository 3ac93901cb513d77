// float32 has one kernel for each direction. float64, and second derivatives, take the plain form.

#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {
namespace {

Tensor plain_form(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  Tensor deviations = centred(x, -1);
  if (x.dtype() == DType::float64 && x.numel() > 0) {
    // Huge rows are scaled so that their squares fit, and are still far above epsilon.
    const Tensor size = max(abs(detach(deviations)), -1, true);
    deviations = deviations * where(size > 0x1p480, 0x1p480 / size, 1);
  }
  const Tensor spread = mean_square(deviations, -1, true, static_cast<double>(x.size(-1)), DType::float64);
  return deviations * rsqrt(spread + epsilon).to(x.dtype()) * weight + bias;
}

/// On copies, so that the derivatives are partial even if one input was computed from another.
Gradients gradient_of_gradient(const GradContext& c) {
  const std::vector<Tensor> inputs{clone(c.input(0)), clone(c.input(1)), clone(c.input(2))};
  const Tensor y = plain_form(inputs[0], inputs[1], zeros_like(inputs[1]), c.attrs().reals[0]);
  return vjp(vjp({y}, {inputs[2]}, {inputs[0]}), {c.grad()}, inputs);
}
/// From x, the weight and the gradient of the result to the gradient of x.
const OpDef kNormGrad{"layer_norm_grad", gradient_of_gradient};

Gradients norm_gradient(const GradContext& c) {
  const Tensor& x = c.input(0);
  const Tensor& weight = c.input(1);
  const auto over_rows = [&](const Tensor& values) { return sum(reshape(values, {-1, weight.numel()}), 0); };
  Gradients found(3);
  if (c.needs(0)) found[0] = apply(kNormGrad, {x, weight, c.grad()}, c.attrs(), x.shape(), x.dtype());
  if (c.needs(1))
    found[1] = over_rows(c.grad() * layer_norm(x, ones_like(weight), zeros_like(weight), c.attrs().reals[0]));
  if (c.needs(2)) found[2] = over_rows(c.grad());
  return found;
}
const OpDef kNorm{"layer_norm", norm_gradient};

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  const DType result = std::max({floating_type(x), weight.dtype(), bias.dtype()});
  const Tensor input = result == DType::float64 ? x.to(result) : as_precise(x);
  epsilon = usable_epsilon(epsilon, input.dtype());
  if (x.numel() == 0 || input.dtype() == DType::float64)
    return plain_form(input, weight, bias, epsilon).to(result);
  return apply(kNorm, {input, as_precise(weight), as_precise(bias)}, {.reals = {epsilon}}, x.shape(),
               DType::float32)
      .to(result);
}

}  // namespace tachy::detail
