#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>
#include <tachy/rl/envs/external_env.h>

namespace tachy::rl::detail {

/// What a step has done to a Slot, besides its observation.
struct StepResult {
  Outcome outcome = {};
  /// The episode to log, if one has ended.
  std::optional<EpisodeTotals> finished = {};
  /// Whether the environment is still waiting for its episode to begin.
  bool is_waiting = false;
  /// The info "is_success", if the step has ended an episode and has one.
  std::optional<bool> success = {};
};

/// The record of one environment of a batch: its observations, its episode and its seeds. It calls no
/// environment, so every rank has the slots of all. Episode i is seeded with split_seed(seed, i).
class Slot {
 public:
  /// A row is an observation, followed by its action mask if masks are used. `step_name` is what errors call
  /// a step, such as "evaluation step".
  Slot(int64_t row_size, int64_t action_size, uint64_t seed, std::string step_name);

  /// The rows before and after the latest step. When an episode ends, after() is its final one, until the
  /// reset; otherwise it is the row to act on.
  std::span<const float> before() const { return before_; }
  std::span<const float> after() const { return now_; }
  const StepResult& result() const { return result_; }
  const std::optional<EpisodeTotals>& finished() const { return result_.finished; }
  /// Whether the environment was waiting during the latest step, which counts but is not a transition.
  bool was_idle() const { return was_idle_; }
  bool is_waiting() const { return result_.is_waiting; }
  /// False if the environment is due for a reset.
  bool in_episode() const { return in_episode_; }
  /// Whether the next observation to act on is the first of an episode.
  bool is_at_start() const { return !in_episode_ || length_ == 0; }
  int64_t steps() const { return steps_; }
  /// Episodes started, including the current one.
  int64_t episodes() const { return episodes_; }
  /// The return and length so far of the episode that the latest step belonged to.
  double episode_return() const { return return_; }
  int64_t episode_length() const { return length_; }
  /// Names the coming step in an error.
  std::string next_step_name() const;

  /// The row to write an observation to, before start() or record().
  std::span<float> row() { return now_; }
  /// Counts a new episode, and returns its seed.
  uint64_t next_episode();
  /// Completes a reset, which may leave the environment waiting.
  void start(bool is_waiting);
  /// Makes the current row before(). The episode is abandoned unless record() follows.
  void begin_step();
  /// What the episode's totals would be after `outcome`, if that ends it.
  std::optional<EpisodeTotals> totals_after(const Outcome& outcome) const;
  void record(std::span<const float> action, const StepResult& result);
  /// Makes the environment due for a reset.
  void abandon_episode() { in_episode_ = false; }
  /// Sets the index, and so the seed, of the next episode. Call it between episodes.
  void skip_to(int64_t episode) { episodes_ = episode; }
  /// Sets whether it keeps the current episode's actions, for a replay.
  void keep_actions(bool keeps);
  bool has_all_actions() const { return std::ssize(actions_) == length_ * action_size_; }
  /// Makes the current episode the next one again, and returns its actions.
  std::vector<float> rewind();
  /// Sets the steps after a replay, which may have ended early.
  void set_steps(int64_t steps) { steps_ = steps; }
  /// Takes over the result of a resume on the rank that owns the environment.
  void mirror_load(double episode_return, bool in_episode);

  /// The environment's saved state, if it was set or loaded since the latest step or reset.
  const std::string& env_state() const { return env_state_; }
  void set_env_state(std::string state) { env_state_ = std::move(state); }
  /// Checkpoint tensors, with `saved` as the environment's state.
  NamedTensors state(const std::string& saved) const;
  /// Throws if `state` is malformed, or is from an environment with other sizes.
  void check_state(const NamedTensors& state) const;
  void load_state(const NamedTensors& state);

 private:
  int64_t action_size_;
  uint64_t seed_;
  std::string step_name_;
  std::vector<float> before_;
  std::vector<float> now_;
  std::vector<float> actions_;
  std::string env_state_;
  StepResult result_;
  double return_ = 0;
  int64_t length_ = 0;
  int64_t steps_ = 0;
  int64_t episodes_ = 0;
  bool keeps_actions_ = false;
  bool in_episode_ = false;
  bool was_idle_ = false;
};

}  // namespace tachy::rl::detail
