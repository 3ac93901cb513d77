#include <tachy/core/ops.h>
#include <tachy/core/ops/flip.h>

namespace tachy {
namespace {

std::vector<Tensor> decompose_flip(const std::vector<Tensor>& x, const detail::OpCall& call) {
  const int axis = axis_of(call.attrs);
  const int64_t size = x[0].size(axis);
  return {take(x[0], size - 1 - arange(size, DType::int64, x[0].device()), axis)};
}

detail::Gradients flip_gradient(const detail::GradContext& c) { return {flip(c.grad(), axis_of(c.attrs()))}; }

}  // namespace

const detail::OpDef detail::ops::flip{"flip", kGradientIgnoresSource, flip_gradient, decompose_flip};

Tensor flip(const Tensor& x, int axis) {
  return apply(detail::ops::flip, {x}, detail::AxisAttrs{detail::checked_axis("flip", axis, x.shape())},
               x.shape(), x.dtype());
}

}  // namespace tachy
