#pragma once

#include <exception>

#include <tachy/core/detail/ranks.h>
#include <tachy/rl/envs/env_runner.h>

namespace tachy::rl::detail {

/// A batch of environments with the same spaces. Each has its own seeds, so threads and ranks change
/// nothing. A rank steps its own, and hears of the steps of the others.
class BatchRunner {
 public:
  /// `step_name` is what errors call a step. `envs` are this rank's share of `total`, or if that is none, one
  /// for its spaces.
  BatchRunner(const std::vector<Env*>& envs, int64_t total, uint64_t seed, const std::string& step_name);

  int64_t count() const { return std::ssize(runner_); }
  EnvRunner& operator[](int64_t i) { return runner_[i]; }
  const EnvRunner& operator[](int64_t i) const { return runner_[i]; }
  /// Of all together.
  int64_t steps() const;

  /// In observations() and step().
  double seconds() const { return seconds_; }

  /// A row for each. It starts the episodes that are due.
  std::span<const float> observations();
  /// With a row of `actions` for each, on the workers if a step takes long enough to gain from them.
  std::span<const Outcome> step(std::span<const float> actions);
  std::span<const Outcome> outcomes() const { return outcomes_; }

  /// The last 100 episodes that have ended, oldest first.
  std::span<const EpisodeTotals> recent_episodes() const { return recent_; }
  /// The steps at which load_state() could not restore every environment.
  const std::vector<int64_t>& restarts() const { return restarts_; }

  /// Tells each rank the states of the others' environments.
  void gather_state();
  /// Under "envs.", with each environment's under "envs.0.", "envs.1." and so on.
  NamedTensors state() const;
  static bool owns(const std::string& name);
  /// Throws if it is of other environments.
  void check_state(const NamedTensors& state) const;
  void load_state(const NamedTensors& state);

 private:
  bool is_own(int64_t i) const { return i >= own_.first && i < own_.first + own_.count; }
  void start_episodes();
  void step_members(std::span<const float> actions);
  void step_own(std::span<const float> actions);
  void share_steps(std::span<const float> actions);
  void note_restart(int64_t lost);

  tachy::detail::Rows own_;
  std::vector<EnvRunner> runner_;
  /// For each, an action and an observation, and then what the step led to.
  std::vector<float> news_;
  double seconds_ = 0;
  std::vector<float> observations_;
  std::vector<Outcome> outcomes_;
  std::vector<std::exception_ptr> errors_;
  std::vector<EpisodeTotals> recent_;
  std::vector<int64_t> restarts_;
  int64_t calls_ = 0;
  double seconds_per_call_ = 0;
};

}  // namespace tachy::rl::detail
