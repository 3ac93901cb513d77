#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include <tachy/core/ops/schema.h>

namespace tachy::kernels {

/// The factors of one step of Adam, and the update of one element, for the CPU and a GPU alike.
///
/// A second moment that does not fit T, because the gradients are huge or tiny, is stored as its square root
/// with a minus sign.
template <class T>
struct AdamStep {
  using Limits = std::numeric_limits<T>;

  static constexpr AdamStep make(const detail::AdamAttrs& a, double steps, double rate) {
    // A second moment that underflows changes the result only if epsilon is tiny too.
    const bool small_squares_matter = a.epsilon < 0x1p30 * std::sqrt(double{Limits::min()});
    return {.beta1 = static_cast<T>(a.beta1),
            .one_minus_beta1 = static_cast<T>(1 - a.beta1),
            .beta2 = static_cast<T>(a.beta2),
            .one_minus_beta2 = static_cast<T>(1 - a.beta2),
            .epsilon = std::max(static_cast<T>(a.epsilon), Limits::min()),
            .step_size = static_cast<T>(rate / (1 - std::pow(a.beta1, steps))),
            .root_scale = static_cast<T>(1 / std::sqrt(1 - std::pow(a.beta2, steps))),
            .gradient_decay = static_cast<T>(a.decoupled ? 0 : a.weight_decay),
            .weight_scale = static_cast<T>(a.decoupled ? 1 - rate * a.weight_decay : 1),
            .min_square = small_squares_matter ? Limits::min() / Limits::epsilon() : 0};
  }

  /// Whether a second moment can be stored as it is.
  constexpr bool fits(T square, T mean) const {
    return square < Limits::infinity() && (square >= min_square || mean == 0);
  }

  constexpr void update(T gradient, T& weight, T& mean, T& square) const {
    const T g = gradient + gradient_decay * weight;
    T next_mean = mean + one_minus_beta1 * (g - mean);
    T next_square = beta2 * square + one_minus_beta2 * g * g;
    T root = 0;
    if (square >= 0 && fits(next_square, next_mean)) {
      root = std::sqrt(next_square);
    } else {
      next_mean = beta1 * mean + one_minus_beta1 * g;
      const T old_root = square < 0 ? -square : std::sqrt(square);
      root = std::max(std::hypot(std::sqrt(beta2) * old_root, std::sqrt(one_minus_beta2) * g), Limits::min());
      next_square = fits(root * root, next_mean) ? root * root : -root;
    }
    weight = weight_scale * weight - step_size * (next_mean / (root * root_scale + epsilon));
    mean = next_mean;
    square = next_square;
  }

  T beta1, one_minus_beta1, beta2, one_minus_beta2, epsilon, step_size, root_scale;
  /// The multiple of the weight that is added to the gradient.
  T gradient_decay;
  T weight_scale;
  T min_square;
};

}  // namespace tachy::kernels
