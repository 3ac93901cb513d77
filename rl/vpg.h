#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_VPG_OPTIONS(X) \
  TACHY_ROLLOUT_OPTIONS(X, /*learning_rate=*/3e-4, /*n_steps=*/4000, /*gae_lambda=*/0.97) \
  X(double, critic_learning_rate, 1e-3, above(0), "Learning rate of the critic's Adam") \
  X(int64_t, n_critic_updates, 80, at_least(1), "Epochs of critic updates on each rollout") \
  X(double, ent_coef, 0, at_least(0), "Coefficient of the entropy bonus in the loss") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

/// The defaults are Spinning Up's, under Stable-Baselines3's names.
struct VpgOptions {
  TACHY_OPTIONS(TACHY_VPG_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
};

/// The vanilla policy gradient, with a learned baseline: one step of the actor for each rollout.
class Vpg : public OnPolicyAgent {
 public:
  explicit Vpg(EnvSource env, const VpgOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;

 protected:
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
