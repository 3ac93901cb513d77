#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_A2C_OPTIONS(X) \
  X(double, learning_rate, 7e-4, above(0), "Learning rate of RMSprop") \
  X(int64_t, n_steps, 5, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, 1, from(0, 1), "Lambda of generalised advantage estimation: 0 for one-step TD, 1 for Monte Carlo") \
  X(double, ent_coef, 0, at_least(0), "Coefficient of the entropy bonus in the loss") \
  X(double, vf_coef, 0.5, at_least(0), "Coefficient of the value loss") \
  X(double, max_grad_norm, 0.5, at_least(0), "Norm to which gradients are clipped; 0 for no clipping") \
  X(double, rms_prop_eps, 1e-5, above(0), "Added to the root of RMSprop's mean squared gradient") \
  TACHY_ON_POLICY_OPTIONS_WITH(X, /*normalize_advantage=*/false)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct A2cOptions {
  TACHY_OPTIONS(TACHY_A2C_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
};

/// Advantage actor-critic in its synchronous form (Mnih et al. 2016, arXiv:1602.01783).
class A2c : public OnPolicyAgent {
 public:
  explicit A2c(EnvSource env, const A2cOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;

 protected:
  /// One step of RMSprop on the whole rollout. It returns policy_loss, value_loss and entropy.
  virtual Tensor improve(const Rollout& rollout);

  A2cOptions options_;
  nn::RmsProp rms_prop_;
  RolloutFunction<Tensor> improve_;
};

}  // namespace tachy::rl
