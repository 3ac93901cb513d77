#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// The product a * b as the gradient of a factor, in that factor's order in memory. So a weight that was used
/// transposed gets a contiguous gradient.
Tensor product_like(const Layout& factor, const Tensor& a, const Tensor& b) {
  if (factor.strides[-2] == 1 && !factor.is_dense()) return transpose(matmul(transpose(b), transpose(a)));
  return matmul(a, b);
}

Gradients matmul_gradient(const GradContext& c) {
  return {c.needs(0) ? product_like(c.input_layout(0), c.grad(), transpose(c.input(1))) : Tensor(),
          c.needs(1) ? product_like(c.input_layout(1), transpose(c.input(0)), c.grad()) : Tensor()};
}

double matmul_flops(const OpCall& call) { return 2.0 * call.outputs[0].numel() * call.inputs[0].shape[-1]; }

Shape batch_of(Shape shape) {
  shape.erase(shape.rank() - 1);
  shape.erase(shape.rank() - 1);
  return shape;
}

Shape matrices(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace

/// The factors have one type and the same batch axes.
const OpDef detail::ops::matmul{"matmul", kFixedLayout, matmul_gradient, nullptr, matmul_flops};

Tensor matmul(const Tensor& a, const Tensor& b) {
  const auto refuse_shapes = [&](std::string_view rule) {
    refuse("matmul: {}: {} and {}", rule, to_string(a.shape()), to_string(b.shape()));
  };
  if (a.rank() == 0 || b.rank() == 0) refuse_shapes("a factor is a scalar");
  const int64_t inner = a.size(-1);
  if (inner != b.size(b.rank() == 1 ? 0 : -2)) refuse_shapes("inner sizes differ");
  const DType dtype = std::max(a.dtype(), b.dtype());
  if (!is_floating(dtype)) {
    refuse("matmul: needs a floating-point factor, not {} and {}", to_string(a.dtype()),
           to_string(b.dtype()));
  }

  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);

  const std::optional<Shape> batch = common_shape(batch_of(a.shape()), batch_of(b.shape()));
  if (!batch) refuse_shapes("batch sizes do not broadcast");
  const int64_t rows = a.size(-2);
  const int64_t columns = b.size(-1);
  const Shape shape = matrices(*batch, rows, columns);
  if (a.rank() > 2 && b.rank() == 2)
    return reshape(matmul(reshape(a, {batch->numel() * rows, inner}), b), shape);
  return apply(ops::matmul,
               {broadcast_to(a.to(dtype), matrices(*batch, rows, inner)),
                broadcast_to(b.to(dtype), matrices(*batch, inner, columns))},
               Epilogue(), shape, dtype);
}

}  // namespace tachy
