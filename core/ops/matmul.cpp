#include <algorithm>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// The product a * b as the gradient of a factor, in that factor's order in memory. So a weight that was used
/// transposed gets a contiguous gradient.
Tensor product_like(const Layout& factor, const Tensor& a, const Tensor& b) {
  if (factor.strides[-2] == 1 && !factor.is_dense() && !Recorder::keeps_views())
    return transpose(matmul(transpose(b), transpose(a)));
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

constexpr int kDigitBits = 16;

/// The digits of the integers `x` in base 2^16, least significant first, as float64.
std::vector<Tensor> digits_of(Tensor x) {
  if (x.dtype() != DType::int64) return {x.to(DType::float64)};
  std::vector<Tensor> digits;
  for (int bits = 0; bits < 64; bits += kDigitBits) {
    if (bits > 0) x = floor_divide(x, 1 << kDigitBits);
    digits.push_back(remainder(x, 1 << kDigitBits).to(DType::float64));
  }
  return digits;
}

/// The product of integer matrices as int64, which wraps around on overflow. Back ends multiply only floats,
/// so this is long multiplication: float64 holds a sum of 2^21 products of two digits exactly.
Tensor integer_product(const Tensor& a, const Tensor& b) {
  if (const int64_t half = a.size(-1) / 2; a.size(-1) > 1 << (53 - 2 * kDigitBits)) {
    const Tensor first = integer_product(slice(a, -1, 0, half), slice(b, -2, 0, half));
    return first + integer_product(slice(a, -1, half), slice(b, -2, half));
  }
  const std::vector<Tensor> left = digits_of(a);
  const std::vector<Tensor> right = digits_of(b);
  Tensor total;
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; j < right.size() && (i + j) * kDigitBits < 64; ++j) {
      const Tensor term = matmul(left[i], right[j]).to(DType::int64);
      total = total.defined() ? total + term * (int64_t{1} << (i + j) * kDigitBits) : term;
    }
  }
  return total;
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

  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);

  const std::optional<Shape> batch = common_shape(batch_of(a.shape()), batch_of(b.shape()));
  if (!batch) refuse_shapes("batch sizes do not broadcast");
  const int64_t rows = a.size(-2);
  const int64_t columns = b.size(-1);
  const Shape shape = matrices(*batch, rows, columns);
  const DType dtype = std::max(a.dtype(), b.dtype());
  if (!is_floating(dtype)) return integer_product(a, b);
  // A batch that shares its right factor is one product. In an export, a batch size of 1 may be a free one.
  const bool shares_factor = b.rank() == 2 || (batch_of(b.shape()).numel() == 1 && !Recorder::keeps_views());
  if (a.rank() > 2 && shares_factor) {
    const Tensor factor = b.rank() == 2 ? b : reshape(b, {inner, columns});
    return reshape(matmul(reshape(a, {batch->numel() * rows, inner}), factor), shape);
  }
  return apply(ops::matmul,
               {broadcast_to(a.to(dtype), matrices(*batch, rows, inner)),
                broadcast_to(b.to(dtype), matrices(*batch, inner, columns))},
               Epilogue(), shape, dtype);
}

}  // namespace tachy
