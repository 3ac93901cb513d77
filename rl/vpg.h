#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_VPG_OPTIONS(X) \
  X(double, learning_rate, 3e-4, above(0), "Adam's rate") \
  X(int64_t, n_steps, 4000, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, 0.97, from(0, 1), "From 0 for the critic's advantages to 1 for the rewards'") \
  X(double, critic_learning_rate, 1e-3, above(0), "Adam's rate for the critic") \
  X(int64_t, n_critic_updates, 80, at_least(1), "Passes of the critic over each rollout") \
  X(double, ent_coef, 0, at_least(0), "The weight of the entropy") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

/// The defaults are Spinning Up's, under Stable-Baselines3's names.
struct VpgOptions {
  TACHY_OPTIONS(TACHY_VPG_OPTIONS)
  /// Networks of your own, in place of the Mlps.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
};

/// The vanilla policy gradient, with a learned baseline: one step of the actor for each rollout.
class Vpg : public OnPolicyAgent {
 public:
  explicit Vpg(EnvSource env, const VpgOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;

 protected:
  NamedTensors learned() const override;

 private:
  /// Returns policy_loss and entropy.
  Tensor improve_actor(const Rollout& rollout);
  /// Returns value_loss.
  Tensor improve_critic(const Rollout& rollout);

  VpgOptions options_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  RolloutFunction<Tensor> improve_actor_;
  RolloutFunction<Tensor> improve_critic_;
};

}  // namespace tachy::rl
