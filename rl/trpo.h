#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_TRPO_OPTIONS(X) \
  TACHY_ROLLOUT_OPTIONS(X, /*learning_rate=*/1e-3, /*n_steps=*/2048, /*gae_lambda=*/0.95) \
  X(int64_t, batch_size, 128, at_least(1), "Transitions in each minibatch") \
  X(int64_t, n_critic_updates, 10, at_least(1), "Epochs of critic updates on each rollout") \
  X(double, target_kl, 0.01, above(0), "Largest KL divergence of a policy update (the size of the trust region)") \
  X(std::string, kl_reduction, "mean", any(), "Reduction of the KL divergence over a continuous action's dimensions: mean or sum") \
  X(int64_t, cg_max_steps, 15, from(1, 1000), "Iterations of the conjugate gradient method") \
  X(double, cg_damping, 0.1, at_least(0), "Damping added to the diagonal of the Fisher matrix") \
  X(int64_t, line_search_max_iter, 10, at_least(1), "Most step sizes that the backtracking line search tries") \
  X(double, line_search_shrinking_factor, 0.8, above(0, 1), "Factor by which the line search shrinks the step after each failure") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are sb3-contrib's. learning_rate and batch_size are the critic's.
struct TrpoOptions {
  TACHY_OPTIONS(TACHY_TRPO_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
};

/// The natural gradient step x: it solves F x = gradient by conjugate gradients, where product(v) is F v, and
/// scales x so that x F x / 2 is `max_kl`. It is zeros if there is no such step. It can be compiled.
Tensor natural_step(const Tensor& gradient, const std::function<Tensor(const Tensor&)>& product,
                    int64_t iterations, double max_kl);

/// Trust Region Policy Optimization (Schulman et al. 2015, arXiv:1502.05477).
class Trpo : public OnPolicyAgent {
 public:
  explicit Trpo(EnvSource env, const TrpoOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;
  /// The undamped Fisher-vector product of the actor, over these observations and those of any other ranks.
  /// `vector` is laid out as the actor's parameters, flattened and concatenated.
  Tensor fisher_product(const Tensor& obs, const Tensor& vector) const;

 protected:
  /// Returns gain, kl and step_share.
  Tensor improve_actor(const Rollout& rollout);
  Tensor objective(const Rollout& rollout) const;
  /// Returns the parameters, the full step, the objective, and the distribution's outputs and log_stddev.
  std::vector<Tensor> propose(const Rollout& rollout) const;
  /// Moves the actor by the fraction `share` of the proposal's step, and returns the gain in the objective
  /// and the KL divergence.
  Tensor attempt(const Rollout& rollout, const std::vector<Tensor>& proposal, const Tensor& share) const;
  Tensor improve_critic(const Rollout& batch);

  TrpoOptions options_;
  /// The action size if kl_reduction is mean, and else 1.
  double kl_divisor_;
  nn::Adam critic_adam_;
  RolloutFunction<std::vector<Tensor>> propose_;
  RolloutFunction<Tensor, std::vector<Tensor>, Tensor> attempt_;
  RolloutFunction<Tensor> improve_critic_;
  /// A forward pass of the actor in training mode, which moves running statistics such as batch norm's.
  RolloutFunction<void> track_statistics_;
};

}  // namespace tachy::rl
