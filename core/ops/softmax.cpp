#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

Gradients softmax_gradient(const GradContext& c) {
  return {c.output() * (c.grad() - sum(c.grad() * c.output(), axis_of(c.attrs()), true))};
}

Gradients log_softmax_gradient(const GradContext& c) {
  return {c.grad() - exp(c.output()) * sum(c.grad(), axis_of(c.attrs()), true)};
}

Gradients cross_entropy_gradient(const GradContext& c) {
  const Tensor& logits = c.input(0);
  const Tensor error = softmax(logits) - one_hot(c.input(1), logits.size(-1), logits.dtype());
  return {(unsqueeze(c.grad(), -1) * error).to(logits.dtype())};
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

std::vector<Tensor> decompose_cross_entropy(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  return {-squeeze(gather(log_softmax(x[0]), -1, unsqueeze(x[1], -1)), -1)};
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

Tensor detail::cross_entropy_of_rows(const Tensor& logits, const Tensor& labels) {
  const Tensor real = as_logits(logits, -1);
  return apply(ops::cross_entropy, {real, labels}, AxisAttrs{real.rank() - 1}, labels.shape(), real.dtype());
}

}  // namespace tachy
