#include "float64_rule.h"

#include <tachy/core/detail/fail.h>

namespace tachy::python {
namespace {

bool is_view_of_parameter(const Tensor& x) {
  const detail::TensorImpl* impl = &detail::impl_of(x);
  while (impl->node && impl->node->op->has(detail::kView) && !impl->node->inputs.empty())
    impl = &detail::impl_of(impl->node->inputs.front());
  return impl->is_parameter;
}

}  // namespace

void Float64Rule::note(const Tensor& x) {
  const detail::TensorImpl& impl = detail::impl_of(x);
  if (const DType dtype = impl.layout.dtype; dtype == DType::float64) {
    (impl.is_weakly_typed ? has_weak_ : has_float64_) = true;
  } else if (is_floating(dtype)) {
    narrow_ = std::max(narrow_.value_or(dtype), dtype);
  }
}

void Float64Rule::apply(Tensor& x) const {
  if (!has_float64_) {
    if (x.dtype() == DType::float64) x = x.to(*narrow_);
  } else if (is_floating(x.dtype()) && x.dtype() != DType::float64 && is_view_of_parameter(x)) {
    detail::refuse(
        "{0}: a float64 tensor meets a {1} parameter of shape {2}; convert the tensor with .to(tachy.{1}), "
        "or "
        "the module with .to(tachy.float64)",
        user_line(), to_string(x.dtype()), to_string(x.shape()));
  }
}

void Float64Rule::mark(const Tensor& x) {
  if (x.dtype() == DType::float64) detail::impl_of(x).is_weakly_typed = true;
}

}  // namespace tachy::python
