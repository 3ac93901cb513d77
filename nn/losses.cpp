#include <algorithm>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/expression.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/ops/quantile_huber.h>
#include <tachy/core/ops/softmax.h>
#include <tachy/nn/losses.h>

namespace tachy::nn {
namespace {

using detail::Expression;
using detail::Fn;

void check_same_shape(std::string_view loss, const Tensor& prediction, const Tensor& target) {
  if (prediction.shape() == target.shape()) return;
  detail::refuse("{}: prediction and target shapes differ: {} and {}", loss, to_string(prediction.shape()),
                 to_string(target.shape()));
}

Tensor difference_of(std::string_view loss, const Tensor& prediction, const Tensor& target) {
  check_same_shape(loss, prediction, target);
  if (prediction.dtype() != DType::int64 && target.dtype() != DType::int64)
    return detail::as_floating(prediction) - target;
  const DType dtype = std::max(detail::floating_type(prediction), target.dtype());
  return (prediction.to(DType::float64) - target).to(dtype);
}

Tensor reduce(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::mean ? mean(losses) : reduction == Reduction::sum ? sum(losses) : losses;
}

/// The inputs are the error and its two bounds.
detail::Gradients huber_gradient(const detail::GradContext& c) {
  return {(c.grad() * Expression(Fn::clamp, {c.input(0), c.input(1), c.input(2)})).evaluate()};
}

/// The inputs are the logits and the target. Two sigmoids keep a slope near 0 precise at both ends.
detail::Gradients binary_cross_entropy_gradient(const detail::GradContext& c) {
  const Expression x = c.input(0);
  detail::Gradients gradients(2);
  if (c.needs(0)) {
    const Expression t = c.input(1);
    const Expression slope = (1 - t) * Expression(Fn::sigmoid, {x}) - t * Expression(Fn::sigmoid, {-x});
    gradients[0] = (c.grad() * slope).evaluate();
  }
  if (c.needs(1)) gradients[1] = Expression(Fn::mul_or_zero, {c.grad(), -x}).evaluate();
  return gradients;
}

constexpr detail::OpDef kHuber{"huber", detail::kElementwise, huber_gradient, Expression::decompose};
constexpr detail::OpDef kBinaryCrossEntropy{"binary_cross_entropy", detail::kElementwise,
                                            binary_cross_entropy_gradient, Expression::decompose};

}  // namespace

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction) {
  const Tensor error = difference_of("mse_loss", prediction, target);
  if (reduction != Reduction::mean) return reduce(square(error), reduction);
  return detail::mean_square(error, {}, false, static_cast<double>(error.numel()),
                             detail::floating_type(error));
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction) {
  return reduce(abs(difference_of("l1_loss", prediction, target)), reduction);
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta, Reduction reduction) {
  if (!(delta > 0)) detail::refuse("huber_loss: delta must be above 0, not {}", delta);
  const Tensor error = difference_of("huber_loss", prediction, target);
  if (std::isinf(delta)) return reduce(0.5 * square(error), reduction);
  const Expression clipped(Fn::clamp, {error, -delta, delta});
  return reduce((clipped * (error - 0.5 * clipped)).evaluate(kHuber, {error, -delta, delta}), reduction);
}

Tensor quantile_huber_loss(const Tensor& quantiles, const Tensor& targets) {
  int64_t groups = 1;
  for (int axis = 1; axis < quantiles.rank() - 1; ++axis) groups *= quantiles.size(axis);
  if (quantiles.rank() < 2 || targets.rank() != 2 || quantiles.size(0) != targets.size(0) ||
      std::min({groups, quantiles.size(-1), targets.size(1)}) < 1) {
    detail::refuse(
        "quantile_huber_loss: needs quantiles of [batch, ..., n] and targets of [batch, m], with at least "
        "one "
        "of each in a row, not {} and {}",
        to_string(quantiles.shape()), to_string(targets.shape()));
  }
  const DType dtype = std::max(detail::floating_type(quantiles), targets.dtype());
  const DType wide = std::max(dtype, DType::float32);
  const Tensor grouped = reshape(quantiles.to(wide), {quantiles.size(0), groups, quantiles.size(-1)});
  return detail::quantile_huber(grouped, targets.to(wide)).to(dtype);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Reduction reduction) {
  return cross_entropy(logits, labels, 0, reduction);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, double label_smoothing,
                     Reduction reduction) {
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    detail::refuse("cross_entropy: label_smoothing must be from 0 to 1, not {}", label_smoothing);
  }
  Shape label_shape = logits.shape();
  if (label_shape.rank() > 0) label_shape.erase(label_shape.rank() - 1);
  if (logits.rank() == 0 || labels.shape() != label_shape || labels.dtype() != DType::int64) {
    detail::refuse("cross_entropy: needs one int64 label for each row of logits, not {} {} for {}",
                   to_string(labels.dtype()), to_string(labels.shape()), to_string(logits.shape()));
  }
  return reduce(detail::cross_entropy_of_rows(logits, labels, label_smoothing), reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, Reduction reduction) {
  check_same_shape("binary_cross_entropy_with_logits", logits, target);
  const DType dtype = std::max(detail::floating_type(logits), target.dtype());
  const Tensor x = logits.to(dtype);
  const Tensor t = target.to(dtype);
  const Expression size(Fn::abs, {x});
  const Expression wrong_side(Fn::where, {Expression(Fn::less, {x, 0}), t, 1 - Expression(t)});
  const Expression loss = Expression(Fn::mul_or_zero, {wrong_side, size}) + Expression(Fn::softplus, {-size});
  return reduce(loss.evaluate(kBinaryCrossEntropy, {x, t}), reduction);
}

}  // namespace tachy::nn
