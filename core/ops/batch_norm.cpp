#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/image_attrs.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// The positions of the inputs; see NormAttrs.
enum Input : uint8_t { kX, kMean, kVariance, kWeight, kBias, kIncoming };

Shape other_axes(const Tensor& x) {
  Shape axes{0};
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

/// One value for each channel, shaped to broadcast against `x`.
Tensor per_channel(Tensor values, const Tensor& x) {
  for (int axis = 2; axis < x.rank(); ++axis) values = unsqueeze(values, -1);
  return values;
}

/// The gradients of x, the weight and the bias, in plain ops. `inverse` is 1 / sqrt(variance + epsilon).
std::vector<Tensor> plain_gradients(const Tensor& g, const Tensor& centred, const Tensor& inverse,
                                    const Tensor& weight, bool training) {
  const Shape axes = other_axes(g);
  const Tensor unit = centred * inverse;
  const Tensor free = training ? g - mean(g, axes, true) - unit * mean(g * unit, axes, true) : g;
  return {(free * inverse * per_channel(weight, g)).to(g.dtype()), sum(g * unit, axes),
          sum(g, axes).to(weight.dtype())};
}

/// Second and higher derivatives differentiate the plain form. It works on copies, so that they are partial
/// even if one input was computed from another.
Gradients gradient_of_gradient(const GradContext& c) {
  const Tensor x = clone(c.input(kX));
  const Tensor weight = clone(c.input(kWeight));
  const Tensor g = clone(c.input(kIncoming));
  const Tensor centred = x.to(weight.dtype()) - mean(x.to(weight.dtype()), other_axes(x), true);
  const Tensor inverse =
      rsqrt(mean(square(centred), other_axes(x), true) + NormAttrs::from(c.attrs()).epsilon);
  const std::vector<Tensor> found = vjp(plain_gradients(g, centred, inverse, weight, true),
                                        {c.grad(0), c.grad(1), c.grad(2)}, {x, weight, g});
  return {found[0], {}, {}, found[1], {}, found[2]};
}
const OpDef kNormGrad{"batch_norm_grad", gradient_of_gradient};

Gradients norm_gradient(const GradContext& c) {
  const NormAttrs attrs = NormAttrs::from(c.attrs());
  const Tensor& x = c.input(kX);
  const Tensor& weight = c.input(kWeight);
  const std::vector<Tensor> found =
      attrs.training
          ? apply_many(kNormGrad, {x, c.input(kMean), c.input(kVariance), weight, c.input(kBias), c.grad()},
                       c.attrs(), {c.input_layout(kX), c.input_layout(kWeight), c.input_layout(kBias)})
          : plain_gradients(c.grad(), x - per_channel(c.input(kMean), x),
                            per_channel(rsqrt(c.input(kVariance) + attrs.epsilon), x), weight, false);
  return {found[0], {}, {}, found[1], found[2]};
}
const OpDef kNorm{"batch_norm", norm_gradient};

/// The mean and the biased variance of each channel.
const OpDef kMoments{"channel_moments"};

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_variance, const BatchNormOptions& options) {
  for (const Tensor* values : {&weight, &bias, &running_mean, &running_variance}) {
    if (x.rank() >= 2 && values->shape() == Shape(x.size(1)) && is_floating(values->dtype())) continue;
    refuse("batch_norm: needs [batch, channels, ...] and a real value for each channel, not {} and {}",
           to_string(x.shape()), to_string(values->shape()));
  }
  if (!(options.epsilon >= 0 && options.momentum >= 0 && options.momentum <= 1)) {
    refuse("batch_norm: epsilon must be at least 0 and momentum from 0 to 1, not {} and {}", options.epsilon,
           options.momentum);
  }
  const bool stays = x.dtype() == DType::bfloat16 && weight.dtype() == DType::float32 && mixes_precision(x);
  const Tensor input = stays ? x : x.to(std::max(x.dtype(), weight.dtype()));
  // Statistics are never kept in bfloat16.
  const DType dtype = std::max(input.dtype(), DType::float32);
  std::vector<Tensor> moments{detach(running_mean.to(dtype)), detach(running_variance.to(dtype))};
  if (options.training) {
    const int64_t count = x.numel() / std::max<int64_t>(x.size(1), 1);
    if (count < 2)
      refuse("batch_norm: training needs more than one value for each channel, not shape {}",
             to_string(x.shape()));
    moments = apply_many(kMoments, {input}, {}, {{dtype, weight.shape(), {}}, {dtype, weight.shape(), {}}});
    running_mean.assign(lerp(running_mean, moments[0], options.momentum));
    running_variance.assign(lerp(running_variance, moments[1] * (count / (count - 1.0)), options.momentum));
  }
  return apply(kNorm, {input, moments[0], moments[1], weight.to(dtype), bias.to(dtype)},
               NormAttrs{options.epsilon, options.training}.attrs(), input.shape(), input.dtype());
}

}  // namespace tachy
