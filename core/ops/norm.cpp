#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/detail/ranks.h>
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

/// 1 / sqrt(variance + epsilon) of each channel, in the type of the weight.
Tensor inverse_of(const Tensor& variances, const GradContext& c) {
  const double epsilon = NormAttrs::from(c.attrs()).epsilon;
  return rsqrt(variances.to(DType::float64) + epsilon).to(c.input_layout(kWeight).dtype);
}

/// The gradients of x, the weight and the bias, in plain ops. `inverse` is 1 / sqrt(variance + epsilon).
std::vector<Tensor> plain_gradients(const Tensor& g, const Tensor& deviations, const Tensor& inverse,
                                    const Tensor& weight, bool training) {
  const Shape axes = other_axes(g);
  const Tensor unit = deviations * inverse;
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
  const Tensor deviations = centred(x.to(weight.dtype()), other_axes(x));
  const int64_t count = x.numel() / x.size(1);
  const Tensor inverse =
      inverse_of(mean_square(deviations, other_axes(x), true, static_cast<double>(count), DType::float64), c);
  const std::vector<Tensor> found = vjp(plain_gradients(g, deviations, inverse, weight, true),
                                        {c.grad(0), c.grad(1), c.grad(2)}, {x, weight, g});
  return {found[0], {}, {}, found[1], {}, found[2]};
}
const OpDef kNormGrad{"batch_norm_grad", gradient_of_gradient};

std::vector<Tensor> fused_gradients(const OpDef& op, const GradContext& c) {
  return apply_many(
      op, {c.input(kX), c.input(kMean), c.input(kVariance), c.input(kWeight), c.input(kBias), c.grad()},
      c.attrs(), {c.input_layout(kX), c.input_layout(kWeight), c.input_layout(kBias)});
}

Gradients norm_gradient(const GradContext& c) {
  const NormAttrs attrs = NormAttrs::from(c.attrs());
  const Tensor& x = c.input(kX);
  const Tensor& weight = c.input(kWeight);
  const std::vector<Tensor> found =
      attrs.training ? fused_gradients(kNormGrad, c)
                     : plain_gradients(c.grad(), x - per_channel(c.input(kMean), x),
                                       per_channel(inverse_of(c.input(kVariance), c), x), weight, false);
  return {found[0], {}, {}, found[1], found[2]};
}
const OpDef kNorm{"batch_norm", norm_gradient};

Gradients no_second_derivative(const GradContext& /*c*/) {
  refuse("grad: synchronised batch norm has no second derivative");
}
const OpDef kSharedNormGrad{"batch_norm_grad", no_second_derivative};

/// The kernel spreads this rank's sums of g, and of g times the normalised x, over its elements. This puts
/// their mean over the ranks in their place.
Gradients shared_norm_gradient(const GradContext& c) {
  const Tensor& x = c.input(kX);
  const std::vector<Tensor> found = fused_gradients(kSharedNormGrad, c);
  const Tensor own = stack({found[1], found[2]});
  const int64_t count = x.numel() / x.size(1);
  const Tensor inverse = inverse_of(c.input(kVariance), c);
  const Tensor excess =
      (own - weighted_over_ranks(own, c.attrs().reals.back())) * (inverse * c.input(kWeight) / count);
  const Tensor rounded_mean = c.input(kMean).to(inverse.dtype());
  const Tensor slope = excess[0] * inverse;
  const Tensor shift = excess[1] - (c.input(kMean) - rounded_mean).to(inverse.dtype()) * slope;
  const Tensor gradient =
      found[0] + ((x - per_channel(rounded_mean, x)) * per_channel(slope, x) + per_channel(shift, x));
  return {gradient.to(x.dtype()), {}, {}, found[1], found[2]};
}
/// Its last attribute is the rank's weight.
const OpDef kSharedNorm{"batch_norm", shared_norm_gradient};

/// Two exchanges, since the squares of large means would cancel the variance away.
std::vector<Tensor> moments_over_ranks(const std::vector<Tensor>& own) {
  const NoGrad no_history;
  const Tensor centre = mean_over_ranks(own[0]);
  return {detach(centre), detach(mean_over_ranks(own[1] + square(own[0] - centre)))};
}

/// The mean and the biased variance of each channel, as float64. In float32 a large mean would lose the
/// digits that tell the values apart, and the variance of large or small values would not fit.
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
  const bool is_shared = options.training && options.synchronized && rank_count() > 1;
  if (options.training) {
    const int64_t own = x.numel() / std::max<int64_t>(x.size(1), 1);
    const double count = is_shared ? count_over_ranks(own) : static_cast<double>(own);
    if (count < 2)
      refuse("batch_norm: training needs more than one value for each channel, not shape {}",
             to_string(x.shape()));
    // Only so small an epsilon lets squares matter that are too small for float32.
    const Tensor measured = options.epsilon < 0x1p-80 ? input.to(DType::float64) : input;
    moments =
        apply_many(kMoments, {measured}, {}, std::vector(2, Layout{DType::float64, weight.shape(), {}}));
    if (is_shared) moments = moments_over_ranks(moments);
    running_mean.assign(lerp(running_mean, moments[0].to(dtype), options.momentum));
    running_variance.assign(
        lerp(running_variance, moments[1].to(dtype) * (count / (count - 1.0)), options.momentum));
  }
  Attrs attrs = NormAttrs{usable_epsilon(options.epsilon, dtype), options.training}.attrs();
  if (is_shared) attrs.reals.push_back(weight_of_rank());
  return apply(is_shared ? kSharedNorm : kNorm,
               {input, moments[0], moments[1], weight.to(dtype), bias.to(dtype)}, std::move(attrs),
               input.shape(), input.dtype());
}

}  // namespace tachy
