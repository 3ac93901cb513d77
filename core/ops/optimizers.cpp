#include <tachy/core/autodiff.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {
namespace {

const OpDef kAdamUpdate{"adam_update"};
const OpDef kSgdUpdate{"sgd_update"};

/// `targets` are the parameter, and then what the optimiser keeps for it.
void update(const OpDef& op, const Attrs& attrs, const Tensor& step, const Tensor& learning_rate,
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

}  // namespace

void adam_update(const AdamAttrs& attrs, const Tensor& step, const Tensor& learning_rate,
                 const Tensor& gradient, const Tensor& parameter, const Tensor& first_moment,
                 const Tensor& second_moment) {
  update(kAdamUpdate, attrs.attrs(), step, learning_rate, gradient, {parameter, first_moment, second_moment});
}

void sgd_update(const SgdAttrs& attrs, const Tensor& step, const Tensor& learning_rate,
                const Tensor& gradient, const Tensor& parameter, const Tensor& velocity) {
  update(kSgdUpdate, attrs.attrs(), step, learning_rate, gradient,
         velocity.defined() ? std::vector{parameter, velocity} : std::vector{parameter});
}

}  // namespace tachy::detail
