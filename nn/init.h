#pragma once

#include <string_view>

#include <tachy/core/rng.h>

namespace tachy::nn {

/// Weight initialisation schemes. All but `pytorch` initialise biases to zero.
enum class Init : uint8_t {
  /// Weights and biases uniform within 1 / sqrt(fan_in), as in PyTorch.
  pytorch,
  /// Uniform within sqrt(6 / (fan_in + fan_out)), as in Keras.
  glorot,
  /// Normal with variance 2 / fan_in.
  he,
  /// Orthonormal rows, or columns if those are fewer.
  orthogonal,
};

Init parse_init(std::string_view name);
std::string_view to_string(Init init);

/// Weights of shape [outputs, inputs, kernel sizes...], times `gain`.
Tensor initial_weights(const Shape& shape, Init init, const Rng& rng, double gain = 1);
/// The initial bias of a layer whose weights have that shape.
Tensor initial_bias(const Shape& weight_shape, Init init, const Rng& rng);

}  // namespace tachy::nn
