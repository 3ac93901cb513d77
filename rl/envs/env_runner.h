#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>
#include <tachy/rl/envs/hosted_env.h>

namespace tachy::rl::detail {

/// Plays episode after episode of one environment, and lets no NaN through. Episode i starts from child i of
/// the seed. It resumes from the environment's own state, or replays the episode where that is allowed.
class EnvRunner {
 public:
  /// `step_name` is what errors call a step, such as "evaluation step". Without an environment it stands for
  /// a player on another rank, and only follows.
  EnvRunner(Env* env, const Env& like, uint64_t seed, std::string step_name);

  /// Starts an episode first, if the last one has ended.
  std::span<const float> observation();
  /// From observation(). If the environment throws, the episode is given up.
  Outcome step(std::span<const float> action);
  /// For one that follows: what the calls above gave.
  void follow_start(std::span<const float> observation);
  void follow_step(std::span<const float> action, std::span<const float> observation, const Outcome& outcome,
                   const std::optional<EpisodeTotals>& finished);
  void follow_env_state(std::string state);
  /// Between episodes, makes this one the next.
  void skip_to(int64_t episode) { episodes_ = episode; }
  void give_up() { under_way_ = false; }
  bool is_under_way() const { return under_way_; }
  /// Its environment, if that is of this kind.
  HostedEnv* hosted() const { return hosted_; }
  /// As of a HostedEnv. Such a step is counted, but is no transition.
  bool was_idle() const { return was_idle_; }
  /// Before and after the latest step; the second is the episode's last if that has ended.
  std::span<const float> before() const { return before_; }
  std::span<const float> after() const { return now_; }

  /// Whether observation() has given, or will give, the first of an episode.
  bool is_at_start() const { return !under_way_ || length_ == 0; }
  int64_t steps() const { return steps_; }
  /// Of the episode that the latest step was in.
  double episode_return() const { return return_; }
  int64_t episode_length() const { return length_; }
  /// The episode to report for the latest step, if one has ended.
  const std::optional<EpisodeTotals>& finished() const { return finished_; }

  /// From Env::save_state(). One that follows has it only if it was told since the latest step.
  std::string env_state() const;
  NamedTensors state() const;
  /// Throws if `state` is from an environment with other sizes.
  void check_state(const NamedTensors& state) const;
  /// Returns whether the environment is as it was. If not, the next episode starts.
  bool load_state(const NamedTensors& state);
  /// For one that follows: how the other's load_state() ended.
  void follow_load(double episode_return, bool is_under_way);

 private:
  void begin_episode();
  void note_step(std::span<const float> action, const Outcome& outcome);
  /// Plays the loaded episode again from its start. Returns whether that led to the loaded observation.
  bool replay();
  void check_finite(std::span<const float> values, std::string_view source) const;

  Env* env_;
  HostedEnv* hosted_;
  uint64_t seed_;
  std::string step_name_;
  int64_t action_size_;
  std::vector<float> before_;
  std::vector<float> now_;
  /// The episode's actions, if the environment allows a replay.
  std::vector<float> actions_;
  bool keeps_actions_;
  std::string followed_state_;
  std::optional<EpisodeTotals> finished_;
  double return_ = 0;
  int64_t length_ = 0;
  int64_t steps_ = 0;
  /// Those begun, the one under way included.
  int64_t episodes_ = 0;
  bool under_way_ = false;
  bool was_idle_ = false;
};

}  // namespace tachy::rl::detail
