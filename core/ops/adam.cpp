#include <tachy/core/autodiff.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {
namespace {

const OpDef kAdamUpdate{"adam_update"};

}  // namespace

void adam_update(const AdamAttrs& attrs, const Tensor& step, const Tensor& learning_rate,
                 const Tensor& gradient, const Tensor& parameter, const Tensor& first_moment,
                 const Tensor& second_moment) {
  const NoGrad no_history;
  // The kernels take dense operands of one type. A strided parameter is updated through a copy.
  const DType dtype = first_moment.dtype();
  const auto dense = [&](const Tensor& x) {
    return x.is_contiguous() && x.dtype() == dtype ? x : convert(x, dtype);
  };
  const Tensor weights = dense(parameter);
  apply_in_place(kAdamUpdate, {step, learning_rate, dense(gradient)}, attrs.attrs(),
                 {weights, first_moment, second_moment});
  if (&impl_of(weights) != &impl_of(parameter)) parameter.assign(weights);
}

}  // namespace tachy::detail
