#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_PPO_OPTIONS(X) \
  X(double, learning_rate, 3e-4, above(0), "Adam's rate") \
  X(int64_t, n_steps, 2048, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, 0.95, from(0, 1), "From 0 for the critic's advantages to 1 for the rewards'") \
  X(int64_t, batch_size, 64, at_least(1), "Steps in each update") \
  X(int64_t, n_epochs, 10, at_least(1), "Passes over each rollout") \
  X(double, clip_range, 0.2, above(0), "How far the ratio of probabilities may gain by leaving 1") \
  X(std::string, clip_range_schedule, "constant", any(), "constant; or linear or cosine, down to 0") \
  X(double, clip_range_vf, 0, at_least(0), "How far a value may gain by leaving the rollout's; 0 for no limit") \
  X(double, ent_coef, 0, at_least(0), "The weight of the entropy") \
  X(double, vf_coef, 0.5, at_least(0), "The weight of the critic's loss") \
  X(double, max_grad_norm, 0.5, at_least(0), "The limit of the gradient's norm; 0 for none") \
  X(double, target_kl, 0, at_least(0), "Leave a rollout once the KL divergence passes 1.5 times this; 0 for never") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct PpoOptions {
  TACHY_OPTIONS(TACHY_PPO_OPTIONS)
  /// Networks of your own, in place of the Mlps.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
};

/// Proximal Policy Optimization with the clipped objective (Schulman et al. 2017, arXiv:1707.06347).
class Ppo : public OnPolicyAgent {
 public:
  explicit Ppo(EnvSource env, const PpoOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;

 protected:
  /// One step of Adam. It returns policy_loss, value_loss, entropy, approx_kl and clip_fraction.
  virtual Tensor improve(const Rollout& batch);
  NamedTensors learned() const override;

 private:
  PpoOptions options_;
  nn::Adam adam_;
  RolloutFunction<Tensor> improve_;
  RolloutFunction<Tensor> divergence_;
};

}  // namespace tachy::rl
