#include <cmath>

#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/rl/noise.h>

namespace tachy::rl {

ActionNoise::ActionNoise(const std::string& type, double stddev, const Shape& shape, Device device)
    : has_memory_(tachy::detail::index_of_name("noise type", type, {"normal", "ornstein-uhlenbeck", "ou"}) >
                  0),
      stddev_(stddev),
      state_(zeros(shape, DType::float32, device)) {}

Tensor ActionNoise::operator()(const Rng& rng, const Tensor& episode_starts) const {
  constexpr double kRate = 0.15;
  constexpr double kStep = 0.01;
  Tensor fresh = stddev_ * rng.normal(state_.shape());
  if (!has_memory_) return fresh;
  Tensor next = (1 - kRate * kStep) * (1 - episode_starts) * state_ + std::sqrt(kStep) * fresh;
  state_.assign(next);
  return next;
}

}  // namespace tachy::rl
