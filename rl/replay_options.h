#pragma once

#include <tachy/experiment/options.h>

namespace tachy::rl {

// clang-format off
#define TACHY_PRIORITIZED_OPTIONS(X) \
  X(double, prioritized_replay_alpha, 0.6, from(0, 1), "For prioritized replay: the power of the TD error to which a transition's probability is proportional") \
  X(double, prioritized_replay_beta0, 0.4, from(0, 1), "For prioritized replay: the first power of the importance weights, which rises to 1 over schedule_steps") \
  X(double, prioritized_replay_eps, 1e-6, from(1e-30, 1e30), "For prioritized replay: what is added to each TD error, so that every transition can be sampled")

#define TACHY_HER_OPTIONS(X) \
  X(int64_t, n_sampled_goal, 4, at_least(0), "For her: sampled transitions that get a goal in hindsight, for each one that keeps its own") \
  X(std::string, goal_selection_strategy, "future", any(), "For her: the step of the episode whose achieved goal is taken: future, final or episode")
// clang-format on

/// The options of PrioritizedReplayBuffer. The names and defaults are Stable-Baselines'.
struct PrioritizedOptions {
  TACHY_OPTIONS(TACHY_PRIORITIZED_OPTIONS)
};

/// The options of HerReplayBuffer. The names and defaults are Stable-Baselines3's.
struct HerOptions {
  TACHY_OPTIONS(TACHY_HER_OPTIONS)
};

}  // namespace tachy::rl
