#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_PPO_OPTIONS(X) \
  TACHY_ROLLOUT_OPTIONS(X, /*learning_rate=*/3e-4, /*n_steps=*/2048, /*gae_lambda=*/0.95) \
  X(int64_t, batch_size, 64, at_least(1), "Transitions in each minibatch") \
  X(int64_t, n_epochs, 10, at_least(1), "Epochs of minibatch updates on each rollout") \
  X(double, clip_range, 0.2, above(0), "Clipping range of the probability ratio in the surrogate objective") \
  X(std::string, clip_range_schedule, "constant", any(), "Schedule of clip_range: constant, or linear or cosine decay to 0") \
  X(double, clip_range_vf, 0, at_least(0), "Clipping range of the value estimate around the rollout's; 0 for no clipping") \
  X(double, ent_coef, 0, at_least(0), "Coefficient of the entropy bonus in the loss") \
  X(double, vf_coef, 0.5, at_least(0), "Coefficient of the value loss") \
  X(double, max_grad_norm, 0.5, at_least(0), "Norm to which gradients are clipped; 0 for no clipping") \
  X(double, target_kl, 0, at_least(0), "Stop a rollout's updates once the KL divergence exceeds 1.5 times this; 0 for never") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct PpoOptions {
  TACHY_OPTIONS(TACHY_PPO_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
};

/// Proximal Policy Optimization with the clipped objective (Schulman et al. 2017, arXiv:1707.06347).
class Ppo : public OnPolicyAgent {
 public:
  explicit Ppo(EnvSource env, const PpoOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;

 protected:
  /// One step of Adam. It returns policy_loss, value_loss, entropy, approx_kl and clip_fraction.
  virtual Tensor improve(const Rollout& batch);

  PpoOptions options_;
  nn::Adam adam_;
  RolloutFunction<Tensor> improve_;
  RolloutFunction<Tensor> divergence_;
};

}  // namespace tachy::rl
