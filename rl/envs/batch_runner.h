#pragma once

#include <exception>

#include <tachy/core/detail/ranks.h>
#include <tachy/rl/envs/env_runner.h>

namespace tachy::rl::detail {

/// Steps all of an agent's environments, in one or more VectorEnvs. Each has its own seeds, so results do not
/// depend on the number of threads or ranks. A rank steps its local environments and all-gathers the results.
class BatchRunner {
 public:
  /// `envs` hold this rank's shard of `total` environments. A rank with an empty shard passes one, for its
  /// spaces. With `uses_masks`, each observation is followed by its action mask.
  BatchRunner(const std::vector<std::unique_ptr<VectorEnv>>& envs, int64_t total, uint64_t seed,
              bool uses_masks);
  BatchRunner(const BatchRunner&) = delete;
  BatchRunner& operator=(const BatchRunner&) = delete;

  int64_t count() const { return std::ssize(slots_); }
  const Slot& operator[](int64_t i) const { return slots_[i]; }
  /// Steps summed over all environments.
  int64_t steps() const;
  /// Time spent resetting and stepping the environments.
  double seconds() const { return seconds_; }

  /// The current observations, one row per environment. Resets those whose episodes have ended.
  std::span<const float> observations();
  /// Steps each environment with its row of `actions`, on the thread pool if there are several VectorEnvs and
  /// their steps are slow enough to gain.
  std::span<const Outcome> step(std::span<const float> actions);
  std::span<const Outcome> outcomes() const { return outcomes_; }
  /// Writes Env::info() of the latest step, a row for each environment. Throws if one has no such entry.
  void read_info(const std::string& name, std::span<float> rows) const;

  /// The last 100 episodes that have ended, oldest first.
  std::span<const EpisodeTotals> recent_episodes() const { return recent_; }
  /// The steps at which load_state() could not restore every environment.
  const std::vector<int64_t>& restarts() const { return restarts_; }

  /// All-gathers the environments' saved states, so that state() is complete on every rank.
  void gather_state();
  /// Checkpoint tensors, named "envs.*". Those of environment i are named "envs.i.*".
  NamedTensors state() const;
  /// Whether `name` is that of a tensor of state().
  static bool owns(const std::string& name);
  /// Throws if `state` is from a batch with another number or size of environments.
  void check_state(const NamedTensors& state) const;
  void load_state(const NamedTensors& state);

 private:
  bool is_local(int64_t i) const { return i >= local_.first && i < local_.first + local_.count; }
  int64_t first_of(const EnvRunner& runner) const { return runner.slots().data() - slots_.data(); }
  /// Calls `visit(i, runner, index in the runner)` for each local environment i.
  template <class Visit>
  void for_each_local(Visit visit) const;
  void start_episodes();
  void all_gather_starts();
  void step_local(std::span<const float> actions);
  void all_gather_steps(std::span<const float> actions);
  void record_restart(int64_t lost);

  tachy::detail::Rows local_;
  std::vector<Slot> slots_;
  /// One for each of this rank's VectorEnvs.
  std::vector<EnvRunner> runners_;
  /// Buffer for the all-gathers, with a row for each environment.
  std::vector<float> step_rows_;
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
