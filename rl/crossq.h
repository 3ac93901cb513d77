#pragma once

#include <optional>

#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_CROSSQ_OPTIONS(X) \
  X(double, learning_rate, 1e-3, above(0), "Learning rate of Adam") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Capacity of the replay buffer, in transitions") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, 256, at_least(2), "Transitions in each minibatch") \
  X(double, gamma, 0.99, from(0, 1), "Discount factor") \
  X(int64_t, train_freq, 1, at_least(1), "Steps of each environment between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(-1), "Gradient steps in each round of updates; -1 for one per environment step") \
  X(int64_t, policy_delay, 3, at_least(1), "Critic updates per update of the actor and the temperature") \
  TACHY_TEMPERATURE_OPTIONS(X) \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 256, 256) \
  X(int64_t, n_critics, 2, from(1, 100), "Number of critics; the TD target takes the minimum of their Q-values") \
  X(double, batch_norm_momentum, 0.01, above(0, 1), "Weight of each batch in the running statistics of batch renormalisation") \
  X(int64_t, renorm_warmup_steps, 100'000, at_least(0), "Updates of a network with plain batch norm, before its renormalisation starts") \
  TACHY_OFF_POLICY_OPTIONS(X) \
  X(std::optional<std::vector<int64_t>>, critic_net_arch, (std::vector<int64_t>{1024, 1024}), at_least(1), "Widths of the critics' hidden layers; auto for those of net_arch") \
  X(bool, share_features_extractor, false, any(), "Whether the critics use the actor's encoder, and not one of their own") \
  TACHY_SQUASHED_SDE_OPTIONS(X)
// clang-format on

/// The names and defaults are sb3-contrib's.
struct CrossQOptions {
  TACHY_OPTIONS(TACHY_CROSSQ_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe. A critic needs batch norm.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
  ReplayMaker make_replay = {};
};

/// CrossQ: SAC with batch renormalisation in place of target networks (Bhatt et al. 2024, arXiv:1902.05605).
class CrossQ : public OffPolicyAgent {
 public:
  explicit CrossQ(EnvSource env, const CrossQOptions& options = {}, uint64_t seed = 0, Device device = {});

  const SquashedGaussianPolicy& policy() const override { return actor_; }
  /// Returns critic_loss, the latest actor_loss, and ent_coef.
  Tensor update(const Transitions& batch) override;

 protected:
  Tensor explore(const Tensor& obs) override;

  /// Samples actions with the actor in that mode, and returns them with their log-probabilities.
  std::pair<Tensor, Tensor> sample(const Tensor& obs, bool training) const;
  /// The least of the critics' Q-values, by their running statistics.
  Tensor evaluate(const Tensor& obs, const Tensor& action) const;

  CrossQOptions options_;
  SquashedGaussianPolicy actor_;
  Critics critics_;
  Tensor log_alpha_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  nn::Adam alpha_adam_;
  Tensor actor_loss_;
};

}  // namespace tachy::rl
