#pragma once

#include <functional>
#include <vector>

#include <tachy/rl/env.h>
#include <tachy/rl/policy.h>

namespace tachy::rl {

struct EvalOptions {
  int64_t episodes = 10;
  /// The same seed gives the same episodes, and none that a run with that seed trains on.
  uint64_t seed = 0;
  bool greedy = true;
  /// Asked before each step. If it says so, only the episodes that have ended count.
  std::function<bool()> interrupted = {};
  /// All ranks call it, play a share of the episodes and get the returns of all.
  bool across_ranks = false;
  /// An episode is cut here, with a warning: a greedy policy may circle for ever.
  int64_t max_episode_steps = 100'000;
  /// Whether a Gymnasium environment gets a seed at each reset, and not only at the first.
  bool seeds_each_episode = false;
};

struct Evaluation {
  /// The sum of each episode's rewards.
  std::vector<double> returns;

  double mean() const;
  /// Divided by the count, as Stable-Baselines3 does.
  double stddev() const;
};

/// Plays whole episodes. Give it an environment of its own, not the one in training.
Evaluation evaluate(const Policy& policy, Env& env, const EvalOptions& options = {});
/// On several in turn. Each plays its own share of the episodes, so that short ones are not favoured.
Evaluation evaluate(const Policy& policy, const std::vector<Env*>& envs, const EvalOptions& options = {});

}  // namespace tachy::rl
