// A GPU, which pays for each launch, has one kernel for each of these. The CPU composes them of other ops.

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

Gradients softmax_gradient(const GradContext& c) {
  return {c.output() * (c.grad() - sum(c.grad() * c.output(), axis_of(c), true))};
}
const OpDef kSoftmax{"softmax", softmax_gradient};

Gradients log_softmax_gradient(const GradContext& c) {
  return {c.grad() - exp(c.output()) * sum(c.grad(), axis_of(c), true)};
}
const OpDef kLogSoftmax{"log_softmax", log_softmax_gradient};

Gradients cross_entropy_gradient(const GradContext& c) {
  const Tensor& logits = c.input(0);
  const Tensor error = softmax(logits) - one_hot(c.input(1), logits.size(-1), logits.dtype());
  return {(unsqueeze(c.grad(), -1) * error).to(logits.dtype())};
}
const OpDef kCrossEntropy{"cross_entropy", cross_entropy_gradient};

bool has_kernel(const Tensor& x) { return is_gpu(x.device()) && x.numel() > 0; }

/// Large integers lose their greatest value before they become floats, so that their differences stay.
Tensor as_logits(const Tensor& x, int axis) {
  if (x.dtype() != DType::int64) return as_floating(x);
  const Tensor precise = as_precise(x);
  return (precise - max(precise, axis, true)).to(DType::float32);
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  axis = checked_axis("softmax", axis, x.shape());
  const Tensor real = as_logits(x, axis);
  if (has_kernel(x)) return apply(kSoftmax, {real}, {{axis}}, x.shape(), real.dtype());
  const Tensor weights = exp(sub_or_zero(real, max(detach(real), axis, true)));
  return weights / sum(weights, axis, true);
}

Tensor log_softmax(const Tensor& x, int axis) {
  axis = checked_axis("log_softmax", axis, x.shape());
  const Tensor real = as_logits(x, axis);
  if (has_kernel(x)) return apply(kLogSoftmax, {real}, {{axis}}, x.shape(), real.dtype());
  const Tensor shifted = sub_or_zero(real, max(detach(real), axis, true));
  return shifted - log(sum(exp(shifted), axis, true));
}

Tensor detail::cross_entropy_of_rows(const Tensor& logits, const Tensor& labels) {
  if (!has_kernel(logits)) return -squeeze(gather(log_softmax(logits), -1, unsqueeze(labels, -1)), -1);
  const Tensor real = as_logits(logits, -1);
  return apply(kCrossEntropy, {real, labels}, {{real.rank() - 1}}, labels.shape(), real.dtype());
}

}  // namespace tachy
