#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <tachy/rl/policy.h>
#include <tachy/rl/vector_env.h>

namespace tachy::rl {

struct EvalOptions {
  int64_t episodes = 10;
  /// The same seed gives the same episodes, and none that a run with that seed trains on.
  uint64_t seed = 0;
  bool greedy = true;
  /// Called before each step. If it returns true, evaluation stops, with the episodes that have ended.
  std::function<bool()> interrupted = {};
  /// Splits the episodes among the ranks. All must call evaluate(), and all get every return.
  bool across_ranks = false;
  /// An episode is truncated here, with a warning: a greedy policy may loop for ever.
  int64_t max_episode_steps = 100'000;
  /// Whether a Gymnasium environment gets a seed at each reset, and not only at the first.
  bool seeds_each_episode = false;
};

struct Evaluation {
  /// The sum of each episode's rewards.
  std::vector<double> returns;
  /// 1 or 0 for each episode that ended with the info "is_success".
  std::vector<double> successes = {};

  double mean() const;
  /// The population standard deviation, as in Stable-Baselines3.
  double stddev() const;
  /// The mean of `successes`, if there are any.
  std::optional<double> success_rate() const;
};

/// Runs whole episodes. Give it a separate environment, not the one that is used in training.
Evaluation evaluate(const Policy& policy, Env& env, const EvalOptions& options = {});
/// Steps several environments in turn. Each runs a fixed share of the episodes, so that short ones are not
/// favoured.
Evaluation evaluate(const Policy& policy, const std::vector<Env*>& envs, const EvalOptions& options = {});
/// Counts the first episodes to begin, in whichever environments, so that short ones are not favoured.
Evaluation evaluate(const Policy& policy, VectorEnv& env, const EvalOptions& options = {});

}  // namespace tachy::rl
