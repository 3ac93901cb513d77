#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>
#include <tachy/rl/envs/external_env.h>

namespace tachy::rl::detail {

/// Steps one environment, resets it after each episode, and throws on a NaN or an infinity. Episode i is
/// seeded with split_seed(seed, i). A resume loads the environment's state, or else replays the episode's
/// actions if the environment allows that.
class EnvRunner {
 public:
  /// `step_name` is what errors call a step, such as "evaluation step". If `env` is null, the runner mirrors
  /// one on another rank, and takes its spaces from `prototype`. With `uses_masks`, each observation is
  /// followed by its action mask, and a masked action is an error.
  EnvRunner(Env* env, const Env& prototype, uint64_t seed, std::string step_name, bool uses_masks);

  /// The current observation. Resets the environment first if no episode is in progress.
  std::span<const float> observation();
  /// Applies an action to the state of observation(). If the environment throws, the episode is abandoned.
  Outcome step(std::span<const float> action);
  /// Sets the index, and so the seed, of the next episode. Call it between episodes.
  void skip_to(int64_t episode) { episodes_ = episode; }
  /// Abandons the current episode, so that the next observation() resets.
  void abandon_episode() { in_episode_ = false; }
  bool in_episode() const { return in_episode_; }
  /// Null for a mirror.
  const Env* env() const { return env_; }
  /// The environment as an ExternalEnv, or null if it is not one.
  ExternalEnv* external() const { return external_; }
  /// Whether the latest step was a vector environment's autoreset. It counts as a step, but not a transition.
  bool was_autoreset() const { return was_autoreset_; }
  /// The observations before and after the latest step. When an episode ends, after() is its final one.
  std::span<const float> before() const { return before_; }
  std::span<const float> after() const { return now_; }

  /// Whether observation() is the first of an episode.
  bool is_at_start() const { return !in_episode_ || length_ == 0; }
  int64_t steps() const { return steps_; }
  /// The return and length so far of the episode that the latest step belonged to.
  double episode_return() const { return return_; }
  int64_t episode_length() const { return length_; }
  /// The episode to log for the latest step, if one has ended.
  const std::optional<EpisodeTotals>& finished() const { return finished_; }

  /// The result of Env::save_state(). A mirror has it only if it was set since the latest step.
  std::string env_state() const;
  NamedTensors state() const;
  /// Throws if `state` is malformed, or is from an environment with other sizes.
  void check_state(const NamedTensors& state) const;
  /// Returns whether the environment was restored exactly. If not, a new episode starts.
  bool load_state(const NamedTensors& state);

  /// These update a mirror with the results of a reset, step(), env_state() and load_state() on the rank that
  /// owns the environment.
  void mirror_reset(std::span<const float> observation);
  void mirror_step(std::span<const float> action, std::span<const float> observation, const Outcome& outcome,
                   const std::optional<EpisodeTotals>& finished);
  void mirror_env_state(std::string state) { mirrored_state_ = std::move(state); }
  void mirror_load(double episode_return, bool in_episode);

 private:
  void clear_episode();
  void record_step(std::span<const float> action, const Outcome& outcome);
  /// Restores the environment to the loaded position, from `saved` or by a replay. Returns whether it could.
  bool restore_env(const std::string& saved);
  /// Replays the loaded episode from its reset. Returns whether that reaches the loaded observation.
  bool replay();
  void check_value(std::span<const float> value, const Space& space, std::string_view source) const;
  /// The two parts of now_.
  std::span<float> own_observation() { return std::span(now_).first(observation_space_.size()); }
  std::span<float> mask() { return std::span(now_).subspan(observation_space_.size()); }
  void read_mask(const Outcome& outcome);

  Env* env_;
  ExternalEnv* external_;
  uint64_t seed_;
  std::string step_name_;
  Space observation_space_;
  Space action_space_;
  int64_t action_size_;
  std::vector<float> before_;
  std::vector<float> now_;
  /// The current episode's actions. Kept only if the environment allows a replay.
  std::vector<float> actions_;
  bool keeps_actions_;
  std::string mirrored_state_;
  std::optional<EpisodeTotals> finished_;
  double return_ = 0;
  int64_t length_ = 0;
  int64_t steps_ = 0;
  /// Episodes started, including the current one.
  int64_t episodes_ = 0;
  bool in_episode_ = false;
  bool was_autoreset_ = false;
};

}  // namespace tachy::rl::detail
