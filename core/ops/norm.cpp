// Layer, RMS and batch norm: one op, with one gradient and one decomposition. See NormAttrs. Group norm
// decomposes into it.

#include <algorithm>
#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/batch_renorm.h>
#include <tachy/core/ops/group_norm.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

/// With a smaller epsilon, squares that underflow in float32 would affect the result.
constexpr double kTinyEpsilon = 0x1p-80;

/// The axes of the statistics of a batch norm: all but the channels.
Shape batch_axes(const Tensor& x) {
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != 1) axes.push_back(axis);
  }
  return axes;
}

/// A vector with a value for each channel, shaped to broadcast against `x`.
Tensor per_channel(Tensor values, const Tensor& x) {
  for (int axis = 2; axis < x.rank(); ++axis) values = unsqueeze(values, -1);
  return values;
}

/// A norm's inputs and intermediate values in primitive ops, all shaped to broadcast against x.
struct PlainNorm {
  PlainNorm(const Tensors& inputs, const NormAttrs& attrs) {
    const DType dtype = inputs[kNormWeight].dtype();
    const Tensor x = inputs[kNormX].to(dtype);
    const auto vector = [&](NormInput i) {
      return attrs.is_per_channel() ? per_channel(inputs[i], x) : inputs[i];
    };
    const DType wide = attrs.epsilon < kTinyEpsilon ? DType::float64 : statistics_type(dtype);
    const auto inv_std_of = [&](const Tensor& var) { return rsqrt(var.to(wide) + attrs.epsilon).to(dtype); };
    weight = vector(kNormWeight);
    bias = vector(kNormBias);
    axes = attrs.is_per_channel() ? batch_axes(x) : Shape(x.rank() - 1);
    if (attrs.kind == NormKind::frozen) {
      inv_std = inv_std_of(vector(kNormVariance));
      normalised = (x - vector(kNormMean)).to(dtype) * inv_std;
      return;
    }
    Tensor deviations = attrs.kind == NormKind::rms ? x : centred(x, axes);
    Tensor scale;
    if (dtype == wide && x.numel() > 0) {
      // Huge values are scaled so that their squares fit, and are still far above epsilon.
      const Tensor size = max(abs(detach(deviations)), axes, true);
      const double limit = dtype == DType::float64 ? 0x1p480 : 0x1p50;
      scale = where(size > limit, limit / size, 1);
      deviations = deviations * scale;
    }
    double count = 1;
    for (const int64_t axis : axes) count *= static_cast<double>(x.size(static_cast<int>(axis)));
    inv_std = inv_std_of(mean_square(deviations, axes, true, count, wide));
    normalised = deviations * inv_std;
    if (scale.defined()) inv_std = inv_std * scale;
  }

  /// The gradients of a batch norm's x, weight and bias. `g` is the gradient of its result, and `projected`
  /// is g * weight without the components that the statistics cancel.
  Tensors gradients(const Tensor& g, const Tensor& projected) const {
    return {projected * inv_std, sum(g * normalised, axes), sum(g, axes)};
  }

  /// The axes over which the statistics are taken.
  Shape axes;
  Tensor weight;
  Tensor bias;
  /// 1 / sqrt(variance + epsilon).
  Tensor inv_std;
  /// The normalised x, before the weight and the bias.
  Tensor normalised;
};

Tensors decompose_norm(const Tensors& inputs, const OpCall& call) {
  const PlainNorm plain(inputs, call.attrs.as<NormAttrs>());
  return {plain.normalised * plain.weight + plain.bias};
}

/// `x` normalised along its last axis, with no weight and no bias.
Tensor unit_rows(const Tensor& x, const NormAttrs& attrs) {
  const auto vector = [&](int value) { return full({x.size(-1)}, value, x.dtype(), x.device()); };
  return apply(ops::norm, {x, vector(1), vector(0)}, attrs, x.shape(), x.dtype());
}

Tensors decompose_norm_grad(const Tensors& inputs, const OpCall& call) {
  const auto& attrs = call.attrs.as<NormAttrs>();
  if (!attrs.is_per_channel() && call.outputs.size() > 1) {
    // A back end may have a kernel for the gradient of x alone.
    Tensors found = apply_many(ops::norm_grad, inputs, attrs, {call.outputs[kNormX]});
    const Tensor& g = inputs.back();
    const auto over_rows = [&](const Tensor& values) { return sum(reshape(values, {-1, g.size(-1)}), 0); };
    found.push_back(over_rows(g * unit_rows(inputs[kNormX], attrs)));
    if (call.outputs.size() > kNormBias) found.push_back(over_rows(g));
    return found;
  }
  const PlainNorm plain(inputs, attrs);
  const Tensor g = inputs.back().to(plain.normalised.dtype());
  const Tensor weighted = g * plain.weight;
  Tensor projected = weighted - plain.normalised * mean(weighted * plain.normalised, plain.axes, true);
  if (attrs.kind != NormKind::rms) projected -= mean(weighted, plain.axes, true);
  return attrs.is_per_channel() ? plain.gradients(g, projected) : Tensors{projected * plain.inv_std};
}

Tensors decompose_moments(const Tensors& inputs, const OpCall& /*call*/) {
  const Tensor x = inputs[0].to(DType::float64);
  return {mean(x, batch_axes(x)), variance(x, batch_axes(x), false, 0)};
}

Tensors apply_norm_grad(const GradContext& c, const NormAttrs& attrs) {
  Tensors inputs = c.inputs();
  inputs.push_back(c.grad());
  std::vector outputs{c.input_layout(kNormX), c.input_layout(kNormWeight), c.input_layout(kNormBias)};
  if (!attrs.is_per_channel() && !c.needs(kNormBias)) outputs.resize(c.needs(kNormWeight) ? 2 : 1);
  return apply_many(ops::norm_grad, inputs, attrs, outputs);
}

Gradients norm_gradient(const GradContext& c) {
  const auto& attrs = c.attrs().as<NormAttrs>();
  if (attrs.kind != NormKind::frozen) return apply_norm_grad(c, attrs);
  const PlainNorm plain(c.inputs(), attrs);
  const Tensor g = c.grad().to(plain.weight.dtype());
  Gradients found = plain.gradients(g, g * plain.weight);
  found[kNormX] = found[kNormX].to(c.input_layout(kNormX).dtype);
  return found;
}

/// `x` with a row for each group of channels.
Tensor group_rows(const Tensor& x, int64_t groups) {
  return reshape(x, {x.size(0), groups, x.numel() / std::max<int64_t>(x.size(0), 1) / groups});
}

Tensors decompose_group_norm(const Tensors& inputs, const OpCall& call) {
  const auto [groups, epsilon] = call.attrs.as<GroupNormAttrs>();
  const Tensor& x = inputs[kNormX];
  const Tensor unit = reshape(unit_rows(group_rows(x, groups), {NormKind::layer, epsilon}), x.shape());
  return {unit * per_channel(inputs[kNormWeight], x) + per_channel(inputs[kNormBias], x)};
}

Tensors decompose_group_norm_grad(const Tensors& inputs, const OpCall& call) {
  const auto [groups, epsilon] = call.attrs.as<GroupNormAttrs>();
  const NormAttrs attrs{NormKind::layer, epsilon};
  const Tensor& x = inputs[kNormX];
  const Tensor& g = inputs.back();
  const Tensor rows = group_rows(x, groups);
  const Tensor one = ones({rows.size(-1)}, x.dtype(), x.device());
  const Tensor pull = group_rows(g * per_channel(inputs[kNormWeight], x), groups);
  const Tensor of_rows = apply(ops::norm_grad, {rows, one, one, pull}, attrs, rows.shape(), x.dtype());
  return {reshape(of_rows, x.shape()), sum(g * reshape(unit_rows(rows, attrs), x.shape()), batch_axes(x)),
          sum(g, batch_axes(x))};
}

Gradients group_norm_gradient(const GradContext& c) {
  Tensors inputs = c.inputs();
  inputs.push_back(c.grad());
  return apply_many(ops::group_norm_grad, inputs, c.attrs(),
                    {c.input_layout(kNormX), c.input_layout(kNormWeight), c.input_layout(kNormBias)});
}

struct SynchronizedAttrs {
  NormAttrs norm;
  /// This rank's fraction of the batch.
  double rank_weight;
};

const OpDef kSynchronizedGrad{"synchronised batch norm", 0, [](const GradContext& /*c*/) -> Gradients {
                                refuse("grad: synchronised batch norm has no second derivative");
                              }};

/// The gradient of a synchronised batch norm. norm_grad subtracts this rank's means of g and of g times the
/// normalised x, and a correction replaces them by the means over all ranks.
Gradients synchronized_gradient(const GradContext& c) {
  const auto& [attrs, rank_weight] = c.attrs().as<SynchronizedAttrs>();
  const Tensor& x = c.input(kNormX);
  const Tensor& weight = c.input(kNormWeight);
  Tensors found = apply_norm_grad(c, attrs);
  for (Tensor& gradient : found) gradient = detach(gradient);
  note_history(kSynchronizedGrad, {x, weight, c.grad()}, {}, found);
  const Tensor own = stack({found[kNormWeight], found[kNormBias]});
  const int64_t count = x.numel() / x.size(1);
  const Tensor inv_std = rsqrt(c.input(kNormVariance) + attrs.epsilon).to(weight.dtype());
  const Tensor excess = (own - weighted_over_ranks(own, rank_weight)) * (inv_std * weight / count);
  const Tensor rounded_mean = c.input(kNormMean).to(weight.dtype());
  const Tensor slope = excess[0] * inv_std;
  const Tensor shift = excess[1] - (c.input(kNormMean) - rounded_mean).to(weight.dtype()) * slope;
  const Tensor correction =
      (x - per_channel(rounded_mean, x)) * per_channel(slope, x) + per_channel(shift, x);
  found[kNormX] = (found[kNormX] + correction).to(x.dtype());
  return found;
}
const OpDef kSynchronized{"synchronised batch norm", kCollective, synchronized_gradient};

/// The mean and the variance over all ranks. It takes two all-reduces, since E[x^2] - E[x]^2 would lose the
/// variance when the mean is large.
Tensors moments_over_ranks(const Tensors& own) {
  const NoGrad no_history;
  const Tensor centre = mean_over_ranks(own[0]);
  return {detach(centre), detach(mean_over_ranks(own[1] + square(own[0] - centre)))};
}

/// Throws unless epsilon is valid, and each defined tensor of `vectors` is a float vector along `axis`.
void check_norm(std::string_view op, const Tensor& x, int axis, const Tensors& vectors, double epsilon) {
  if (!(epsilon >= 0)) refuse("{}: epsilon must be at least 0, not {}", op, epsilon);
  const char* wanted = axis < 0 ? "[..., size]" : "[batch, channels, ...]";
  if (x.rank() < (axis < 0 ? 1 : 2)) refuse("{}: needs {}, not shape {}", op, wanted, to_string(x.shape()));
  for (const Tensor& vector : vectors) {
    if (!vector.defined() || (vector.shape() == Shape(x.size(axis)) && is_floating(vector.dtype()))) continue;
    refuse("{}: needs {} and a real value for each {}, not {} and {}", op, wanted,
           axis < 0 ? "entry of the last axis" : "channel", to_string(x.shape()), to_string(vector.shape()));
  }
}

/// `epsilon`, raised if need be so that 1 / sqrt(epsilon) is well within the range of `dtype`.
double usable_epsilon(double epsilon, DType dtype) {
  return std::max(epsilon, dtype == DType::float64 ? 0x1p-600 : 0x1p-200);
}

/// The type of the result of a norm that is not a batch norm.
DType result_type(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const auto type_of = [](const Tensor& vector) {
    return vector.defined() ? vector.dtype() : DType::boolean;
  };
  return std::max({floating_type(x), type_of(weight), type_of(bias)});
}

/// Applies `op`, a norm that is not a batch norm, in at least float32. Its vectors lie along `axis`, and
/// `kind` is the first of its attributes.
template <class Attributes, class Kind>
Tensor apply_norm(const OpDef& op, Kind kind, const Tensor& x, int axis, const Tensor& weight,
                  const Tensor& bias, double epsilon) {
  const DType dtype = result_type(x, weight, bias);
  const Tensor input = dtype == DType::float64 ? x.to(dtype) : as_precise(x);
  const auto vector = [&](const Tensor& given, int otherwise) {
    return given.defined() ? given.to(input.dtype())
                           : full({x.size(axis)}, otherwise, input.dtype(), x.device());
  };
  const Attributes attrs{kind, usable_epsilon(epsilon, input.dtype())};
  return apply(op, {input, vector(weight, 1), vector(bias, 0)}, attrs, x.shape(), input.dtype()).to(dtype);
}

/// The input of a batch norm, and the statistics that normalise it: in training the batch's, and otherwise
/// the running ones.
class BatchStatistics {
 public:
  BatchStatistics(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_variance, const BatchNormOptions& options)
      : options_(options), synchronizes_(options.training && options.synchronized && rank_count() > 1) {
    check_norm(op, x, 1, {weight, bias, running_mean, running_variance}, options.epsilon);
    if (!(options.momentum >= 0 && options.momentum <= 1))
      refuse("{}: momentum must be from 0 to 1, not {}", op, options.momentum);
    const bool keeps_bfloat16 =
        x.dtype() == DType::bfloat16 && weight.dtype() == DType::float32 && mixes_precision(x);
    input_ = keeps_bfloat16 ? x : x.to(std::max(x.dtype(), weight.dtype()));
    // Statistics are never kept in bfloat16.
    dtype_ = std::max(input_.dtype(), DType::float32);
    if (!options.training) {
      moments_ = {detach(running_mean.to(dtype_)), detach(running_variance.to(dtype_))};
      return;
    }
    const int64_t own = x.numel() / std::max<int64_t>(x.size(1), 1);
    count_ = synchronizes_ ? count_over_ranks(own) : static_cast<double>(own);
    if (count_ < 2)
      refuse("{}: training needs more than one value for each channel, not shape {}", op,
             to_string(x.shape()));
    const Tensor measured = options.epsilon < kTinyEpsilon ? input_.to(DType::float64) : input_;
    moments_ = apply_many(ops::channel_moments, {measured}, {},
                          std::vector(2, Layout{DType::float64, weight.shape(), {}}));
    for (Tensor& moment : moments_) moment = detach(moment);
    if (synchronizes_) moments_ = moments_over_ranks(moments_);
  }

  /// These three are for training. The count is that of a channel's values.
  double count() const { return count_; }
  Tensor batch_mean() const { return moments_[0].to(dtype_); }
  Tensor unbiased_variance() const { return moments_[1].to(dtype_) * (count_ / (count_ - 1.0)); }

  /// In training, moves the running statistics toward the batch's.
  void track(const Tensor& running_mean, const Tensor& running_variance) const {
    if (!options_.training) return;
    running_mean.assign(lerp(running_mean, batch_mean(), options_.momentum));
    running_variance.assign(lerp(running_variance, unbiased_variance(), options_.momentum));
  }

  Tensor normalise(const Tensor& weight, const Tensor& bias, double epsilon) const {
    const NormAttrs attrs{options_.training && !synchronizes_ ? NormKind::batch : NormKind::frozen,
                          usable_epsilon(epsilon, dtype_)};
    const Tensors inputs{input_, weight.to(dtype_), bias.to(dtype_), moments_[0], moments_[1]};
    Tensor y = apply(ops::norm, inputs, attrs, input_.shape(), input_.dtype());
    if (!synchronizes_) return y;
    y = detach(std::move(y));
    note_history(kSynchronized, inputs, SynchronizedAttrs{attrs, weight_of_rank()}, {y});
    return y;
  }

 private:
  BatchNormOptions options_;
  bool synchronizes_;
  Tensor input_;
  DType dtype_;
  Tensors moments_;
  double count_ = 0;
};

}  // namespace

const OpDef detail::ops::norm{"norm", 0, norm_gradient, decompose_norm};
const OpDef detail::ops::norm_grad{"norm_grad", 0, nullptr, decompose_norm_grad};
/// The mean and the biased variance of each channel, as float64. In float32 a large mean would lose the
/// digits that tell the values apart, and the variance of large or small values would not fit.
const OpDef detail::ops::channel_moments{"channel_moments", 0, nullptr, decompose_moments};
const OpDef detail::ops::group_norm{"group_norm", kGradientNeedsKernel, group_norm_gradient,
                                    decompose_group_norm};
const OpDef detail::ops::group_norm_grad{"group_norm_grad", 0, nullptr, decompose_group_norm_grad};

std::string GroupNormAttrs::label(std::string_view op) const {
  return fmt::format("{} {}{}", op, groups,
                     epsilon == BatchNormOptions().epsilon ? "" : fmt::format(" epsilon={}", epsilon));
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  check_norm("layer_norm", x, -1, {weight, bias}, epsilon);
  return apply_norm<NormAttrs>(ops::norm, NormKind::layer, x, -1, weight, bias, epsilon);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  check_norm("rms_norm", x, -1, {weight}, epsilon);
  return apply_norm<NormAttrs>(ops::norm, NormKind::rms, x, -1, weight, {}, epsilon);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double epsilon) {
  check_norm("group_norm", x, 1, {weight, bias}, epsilon);
  if (groups < 1 || x.size(1) % groups != 0)
    refuse("group_norm: the channels of shape {} do not make {} groups", to_string(x.shape()), groups);
  return apply_norm<GroupNormAttrs>(ops::group_norm, groups, x, 1, weight, bias, epsilon);
}

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_variance, const BatchNormOptions& options) {
  const BatchStatistics batch("batch_norm", x, weight, bias, running_mean, running_variance, options);
  batch.track(running_mean, running_variance);
  return batch.normalise(weight, bias, options.epsilon);
}

// The corrections are constants for each channel, so they fold into a batch norm's weight and bias.
Tensor detail::batch_renorm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& running_mean, const Tensor& running_variance,
                            const Tensor& corrects, const BatchNormOptions& options) {
  constexpr double kMaxScale = 3;
  constexpr double kMaxShift = 5;
  const BatchStatistics batch("BatchRenorm", x, weight, bias, running_mean, running_variance, options);
  if (!options.training) return batch.normalise(weight, bias, options.epsilon);
  const Tensor inv_std = rsqrt(running_variance + options.epsilon);
  const Tensor r =
      clamp(sqrt(batch.unbiased_variance() + options.epsilon) * inv_std, 1 / kMaxScale, kMaxScale);
  const Tensor d = clamp((batch.batch_mean() - running_mean) * inv_std, -kMaxShift, kMaxShift);
  batch.track(running_mean, running_variance);
  // The norm divides by the root of the biased variance, which is this share of the unbiased one.
  const double share = 1 - 1 / batch.count();
  const Tensor scale = detach(where(corrects, r, 1) * std::sqrt(share));
  const Tensor shift = detach(where(corrects, d, 0));
  return batch.normalise(weight * scale, bias + weight * shift, options.epsilon * share);
}

}  // namespace tachy
