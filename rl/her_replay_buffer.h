#pragma once

#include <tachy/rl/replay_buffer.h>
#include <tachy/rl/replay_options.h>

namespace tachy::rl {

namespace detail {
class EpisodeIndex;
}  // namespace detail

/// Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495). An observation is a dict with
/// "achieved_goal" and "desired_goal". Of every n_sampled_goal + 1 sampled transitions, on average all but
/// one desire a goal that a step of their episode achieved: this step or a later one ("future"), the last
/// ("final"), or any ("episode"). An episode counts as far as the buffer holds it, ended or not.
///
/// Those transitions get their reward from Env::compute_reward(), and `terminated` from
/// Env::compute_terminated() if the environment has that.
class HerReplayBuffer : public ReplayBuffer {
 public:
  /// Throws unless the observations have goals, `spec.env` has compute_reward(), and n_steps is 1.
  explicit HerReplayBuffer(const ReplaySpec& spec, const HerOptions& options = {});
  ~HerReplayBuffer() override;

  using ReplayBuffer::add;
  /// A terminated transition ends its episode. After any other end, call end_episode().
  void add(const Transition& transition) override;
  void end_episode(int64_t env) override;
  Transitions sample(int64_t batch_size, const Rng& rng) const override;

  /// Also the episode of each row, under "episodes.".
  NamedTensors state() const override;
  void check_state(const NamedTensors& state) const override;
  void load_state(const NamedTensors& state) override;

 private:
  enum class Strategy : uint8_t { future, final, episode };

  /// Two vectors: rows drawn uniformly, and for each the row whose achieved goal it would get.
  std::vector<Tensor> draw_rows(int64_t count, const Rng& rng) const;
  /// Replaces the reward and `terminated` of the transitions that have one of the new `goals`.
  void judge(Transitions& batch, const Tensor& goals, const Tensor& is_relabelled) const;
  /// Warns if compute_reward() does not give the reward that the step gave.
  void check_reward(const Transition& transition);

  EnvBase* env_;
  Strategy strategy_;
  double relabelled_share_;
  /// Where the two goals begin in an observation, and the floats of each.
  int64_t achieved_ = 0;
  int64_t desired_ = 0;
  int64_t goal_size_ = 0;
  bool has_warned_ = false;
  std::unique_ptr<detail::EpisodeIndex> episodes_;
  /// Scratch space for judge().
  mutable std::vector<float> scratch_;
};

}  // namespace tachy::rl
