#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/ops/softmax.h>

namespace tachy {

using namespace detail;

namespace {

Gradients softmax_gradient(const GradContext& c) {
  return {apply_for_input(ops::softmax_grad, {c.output(), c.grad()}, c)};
}

Gradients log_softmax_gradient(const GradContext& c) {
  return {apply_for_input(ops::log_softmax_grad, {c.output(), c.grad()}, c)};
}

Gradients cross_entropy_gradient(const GradContext& c) {
  return {apply_for_input(ops::cross_entropy_grad, {c.input(0), c.input(1), c.grad()}, c)};
}

/// The logits minus their maximum, so that exp() cannot overflow. The shift cancels out.
Tensor shifted(const Tensor& logits, int axis) {
  return sub_or_zero(logits, max(detach(logits), axis, true));
}

std::vector<Tensor> decompose_softmax(const std::vector<Tensor>& x, const OpCall& call) {
  const Tensor weights = exp(shifted(x[0], axis_of(call.attrs)));
  return {weights / sum(weights, axis_of(call.attrs), true)};
}

std::vector<Tensor> decompose_log_softmax(const std::vector<Tensor>& x, const OpCall& call) {
  const Tensor logits = shifted(x[0], axis_of(call.attrs));
  return {logits - log(sum(exp(logits), axis_of(call.attrs), true))};
}

std::vector<Tensor> decompose_cross_entropy(const std::vector<Tensor>& x, const OpCall& call) {
  const double smoothing = call.attrs.as<CrossEntropyAttrs>().smoothing;
  const Tensor logs = log_softmax(x[0]);
  const Tensor losses = -squeeze(gather(logs, -1, unsqueeze(x[1], -1)), -1);
  return {smoothing == 0 ? losses : mul_or_zero(1 - smoothing, losses) - smoothing * mean(logs, -1)};
}

std::vector<Tensor> decompose_softmax_grad(const std::vector<Tensor>& x, const OpCall& call) {
  return {x[0] * (x[1] - sum(x[1] * x[0], axis_of(call.attrs), true))};
}

std::vector<Tensor> decompose_log_softmax_grad(const std::vector<Tensor>& x, const OpCall& call) {
  return {x[1] - exp(x[0]) * sum(x[1], axis_of(call.attrs), true)};
}

std::vector<Tensor> decompose_cross_entropy_grad(const std::vector<Tensor>& x, const OpCall& call) {
  const double smoothing = call.attrs.as<CrossEntropyAttrs>().smoothing;
  const int64_t classes = x[0].size(-1);
  Tensor target = one_hot(x[1], classes, x[0].dtype());
  if (smoothing > 0) target = target * (1 - smoothing) + smoothing / static_cast<double>(classes);
  return {unsqueeze(x[2], -1) * (softmax(x[0]) - target)};
}

/// `x` as floats. int64 logits have their maximum subtracted first, so that rounding keeps their differences.
Tensor as_logits(const Tensor& x, int axis) {
  if (x.dtype() != DType::int64 || x.numel() == 0) return as_floating(x);
  const Tensor precise = as_precise(x);
  return (precise - max(precise, axis, true)).to(DType::float32);
}

}  // namespace

const OpDef detail::ops::softmax{"softmax", kGradientNeedsKernel, softmax_gradient, decompose_softmax};
const OpDef detail::ops::log_softmax{"log_softmax", kGradientNeedsKernel, log_softmax_gradient,
                                     decompose_log_softmax};
const OpDef detail::ops::cross_entropy{"cross_entropy", kGradientNeedsKernel, cross_entropy_gradient,
                                       decompose_cross_entropy};
const OpDef detail::ops::softmax_grad{"softmax_grad", 0, nullptr, decompose_softmax_grad};
const OpDef detail::ops::log_softmax_grad{"log_softmax_grad", 0, nullptr, decompose_log_softmax_grad};
const OpDef detail::ops::cross_entropy_grad{"cross_entropy_grad", 0, nullptr, decompose_cross_entropy_grad};

Tensor softmax(const Tensor& x, int axis) {
  axis = checked_axis("softmax", axis, x.shape());
  const Tensor real = as_logits(x, axis);
  return apply(ops::softmax, {real}, AxisAttrs{axis}, x.shape(), real.dtype());
}

Tensor log_softmax(const Tensor& x, int axis) {
  axis = checked_axis("log_softmax", axis, x.shape());
  const Tensor real = as_logits(x, axis);
  return apply(ops::log_softmax, {real}, AxisAttrs{axis}, x.shape(), real.dtype());
}

Tensor detail::cross_entropy_of_rows(const Tensor& logits, const Tensor& labels, double smoothing) {
  const Tensor real = as_logits(logits, -1);
  return apply(ops::cross_entropy, {real, labels}, CrossEntropyAttrs{smoothing}, labels.shape(),
               real.dtype());
}

}  // namespace tachy
