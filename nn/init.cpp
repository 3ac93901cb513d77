#include <algorithm>
#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/layout.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/nn/init.h>

namespace tachy::nn {
namespace {

constexpr std::array kInitNames{"pytorch", "glorot", "he", "orthogonal"};

int64_t fan_in(const Shape& shape) {
  detail::check_shape("initial_weights", shape);
  if (shape.rank() < 2 || shape.numel() == 0) {
    detail::refuse("initial_weights: needs a non-empty shape [outputs, inputs, ...], not {}",
                   to_string(shape));
  }
  return shape.numel() / shape[0];
}

/// Gram-Schmidt in place. It recurses on each half of the rows, so that nearly all of its work is in large
/// matrix products.
void orthonormalise(const Tensor& rows) {
  if (rows.size(0) == 1) return rows.assign(rows / sqrt(matmul(rows, transpose(rows))));
  const Tensor earlier = detach(slice(rows, 0, 0, rows.size(0) / 2));
  const Tensor later = detach(slice(rows, 0, rows.size(0) / 2));
  orthonormalise(earlier);
  later.assign(later - matmul(matmul(later, transpose(earlier)), earlier));
  orthonormalise(later);
}

Tensor weights_without_gain(const Shape& shape, Init init, const Rng& rng) {
  const int64_t inputs = fan_in(shape);
  if (init == Init::he) return std::sqrt(2.0 / inputs) * rng.normal(shape);
  if (init == Init::orthogonal) {
    // Gaussian rows make the result uniform over orthogonal matrices.
    const Tensor basis = rng.normal({std::min(shape[0], inputs), std::max(shape[0], inputs)}, DType::float64);
    orthonormalise(basis);
    return reshape((shape[0] > inputs ? transpose(basis) : basis).to(DType::float32), shape);
  }
  const int64_t outputs = shape.numel() / shape[1];
  const double bound = std::sqrt(init == Init::glorot ? 6.0 / (inputs + outputs) : 1.0 / inputs);
  return rng.uniform(shape, -bound, bound);
}

}  // namespace

Init parse_init(std::string_view name) {
  return static_cast<Init>(
      detail::index_of_name("initialiser", name, {kInitNames.begin(), kInitNames.end()}));
}

std::string_view to_string(Init init) { return kInitNames.at(static_cast<size_t>(init)); }

Tensor initial_weights(const Shape& shape, Init init, const Rng& rng, double gain) {
  const NoGrad no_grad;
  return detach(gain * weights_without_gain(shape, init, rng.replicated()));
}

Tensor initial_bias(const Shape& weight_shape, Init init, const Rng& rng) {
  const double bound = 1 / std::sqrt(fan_in(weight_shape));
  if (init == Init::pytorch) return rng.replicated().uniform({weight_shape[0]}, -bound, bound);
  return zeros({weight_shape[0]}, DType::float32, rng.state().device());
}

}  // namespace tachy::nn
