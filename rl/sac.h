#pragma once

#include <optional>

#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_SAC_OPTIONS(X) \
  TACHY_REPLAY_OPTIONS(X, /*learning_rate=*/3e-4, /*batch_size=*/256, /*tau=*/0.005, /*train_freq=*/1) \
  TACHY_TEMPERATURE_OPTIONS(X) \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 256, 256) \
  X(int64_t, n_critics, 2, from(1, 100), "Number of critics; the TD target takes the minimum of their Q-values") \
  TACHY_OFF_POLICY_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/false) \
  TACHY_SQUASHED_SDE_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct SacOptions {
  TACHY_OPTIONS(TACHY_SAC_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
  ReplayMaker make_replay = {};
};

/// Soft Actor-Critic with twin critics and a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).
class Sac : public OffPolicyAgent {
 public:
  explicit Sac(EnvSource env, const SacOptions& options = {}, uint64_t seed = 0, Device device = {});

  const SquashedGaussianPolicy& policy() const override { return actor_; }
  /// Returns critic_loss, actor_loss and ent_coef.
  Tensor update(const Transitions& batch) override;

 protected:
  /// Reduces the critics' Q-values to one estimate for each row.
  virtual Tensor combine(const std::vector<Tensor>& values) const { return minimum_of(values); }
  Tensor explore(const Tensor& obs) override;

  /// Samples actions, and returns them with their log-probabilities.
  std::pair<Tensor, Tensor> sample(const Tensor& obs) const;

  SacOptions options_;
  SquashedGaussianPolicy actor_;
  Critics critics_;
  Critics targets_;
  Tensor log_alpha_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  nn::Adam alpha_adam_;
};

}  // namespace tachy::rl
