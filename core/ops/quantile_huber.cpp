// The quantile regression Huber loss. The op gives its slopes too, so each pair is visited once.

#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/quantile_huber.h>

namespace tachy::detail {
namespace {

/// The losses and the slopes, by way of [batch, groups, n, m].
std::vector<Tensor> quantile_huber_by_pairs(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const int64_t n = x[0].size(2);
  const int64_t m = x[1].size(1);
  const Tensor errors = unsqueeze(unsqueeze(x[1], 1), 1) - unsqueeze(x[0], -1);
  const Tensor midpoints = unsqueeze((arange(n, x[0].dtype(), x[0].device()) + 0.5) / n, -1);
  const Tensor clipped = clamp(errors, -1, 1);
  const Tensor pulls = where(errors < 0, 1 - midpoints, midpoints) * clipped;
  const int64_t pairs = x[0].size(1) * n * m;
  return {sum(pulls * (errors - 0.5 * clipped), {1, 2, 3}) / pairs, sum(pulls, -1) / -pairs};
}

std::vector<Tensor> decompose_quantile_huber(const std::vector<Tensor>& x, const OpCall& call) {
  const NoGrad has_own_gradient;
  return quantile_huber_by_pairs(x, call);
}

/// This op never runs. It is the history of the slopes, for a second derivative.
constexpr OpDef kQuantileSlopes{.name = "quantile_huber_slopes",
                                .decomposition = [](const std::vector<Tensor>& x, const OpCall& call) {
                                  return std::vector{quantile_huber_by_pairs(x, call).back()};
                                }};

Gradients quantile_huber_gradient(const GradContext& c) {
  const Tensor slopes = detach(c.output(1));
  note_history(kQuantileSlopes, c.inputs(), {}, {slopes});
  return {unsqueeze(unsqueeze(c.grad(0), -1), -1) * slopes};
}

double quantile_huber_flops(const OpCall& call) {
  constexpr double kPerPair = 11;
  return kPerPair * call.inputs[0].numel() * call.inputs[1].shape[1];
}

}  // namespace

const OpDef ops::quantile_huber{"quantile_huber", 0, quantile_huber_gradient, decompose_quantile_huber,
                                quantile_huber_flops};

Tensor quantile_huber(const Tensor& quantiles, const Tensor& targets) {
  const DType dtype = quantiles.dtype();
  return apply_many(ops::quantile_huber, {quantiles, detach(targets)}, {},
                    {Layout{dtype, Shape{quantiles.size(0)}, {}}, Layout{dtype, quantiles.shape(), {}}})
      .front();
}

}  // namespace tachy::detail
