#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {
namespace {

std::vector<Tensor> decompose_sgd(const std::vector<Tensor>& x, const OpCall& call) {
  const auto& [momentum, weight_decay, nesterov] = call.attrs.as<SgdAttrs>();
  const Tensor& weight = x[3];
  Tensor direction = weight_decay > 0 ? x[2] + weight_decay * weight : x[2];
  if (momentum > 0) {
    const Tensor& velocity = x[4];
    velocity.assign(momentum * velocity + direction);
    direction = nesterov ? direction + momentum * velocity : velocity;
  }
  weight.assign(weight - x[1].to(weight.dtype()) * direction);
  return {};
}

constexpr unsigned kStepTraits = kOptimizerStep | kWrites | kFixedLayout;

}  // namespace

const OpDef ops::adam_update{"adam_update", kStepTraits};
const OpDef ops::sgd_update{"sgd_update", kStepTraits, nullptr, decompose_sgd};

void optimizer_step(const OpDef& op, const Attrs& attrs, const Tensor& step, const Tensor& learning_rate,
                    const Tensor& gradient, std::vector<Tensor> targets) {
  const NoGrad no_history;
  // The kernels take dense operands of one type. A strided parameter is updated through a copy.
  const Tensor parameter = targets.front();
  const auto dense = [&](const Tensor& x) {
    return x.is_contiguous() && x.dtype() == parameter.dtype() ? x : convert(x, parameter.dtype());
  };
  targets.front() = dense(parameter);
  apply_in_place(op, {step, learning_rate, dense(gradient)}, attrs, targets);
  if (!parameter.is_contiguous()) parameter.assign(targets.front());
}

}  // namespace tachy::detail
