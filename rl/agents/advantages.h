#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tachy::rl::detail {

/// One step for generalized_advantages().
struct ValuedStep {
  float reward;
  float value;
  /// The value of the next observation, before any reset; 0 if the episode terminated.
  float next_value;
  /// Whether its episode ends here, for whatever reason.
  bool ends;
};

/// GAE (Schulman et al. 2015, arXiv:1506.02438). `steps` is laid out as [time, n_envs].
std::vector<float> generalized_advantages(std::span<const ValuedStep> steps, int64_t n_envs, double gamma,
                                          double lambda);

}  // namespace tachy::rl::detail
