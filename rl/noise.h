#pragma once

#include <string>

#include <tachy/core/rng.h>

namespace tachy::rl {

// The options of an algorithm that explores by adding noise.
// clang-format off
#define TACHY_NOISE_OPTIONS(X) \
  X(std::string, noise_type, "normal", any(), "Exploration noise added to actions: normal or ornstein-uhlenbeck") \
  X(double, noise_std, 0.1, at_least(0), "Standard deviation of the exploration noise, for actions scaled to [-1, 1]; 0 for none")
// clang-format on

/// Noise for actions, independent for each row and dimension. "ornstein-uhlenbeck" (or "ou") drifts back
/// toward 0 at a rate of 0.15, in steps of 0.01, as in Stable-Baselines3; it starts each episode from 0.
class ActionNoise {
 public:
  ActionNoise(const std::string& type, double stddev, const Shape& shape, Device device = {});

  /// The next sample. `episode_starts` is 1 for a row whose episode has just begun, and else 0.
  Tensor operator()(const Rng& rng, const Tensor& episode_starts) const;
  /// The process's current value. Register it with the agent's add_tensor().
  const Tensor& state() const { return state_; }

 private:
  bool has_memory_;
  double stddev_;
  Tensor state_;
};

}  // namespace tachy::rl
