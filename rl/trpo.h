#pragma once

#include <tachy/rl/on_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_TRPO_OPTIONS(X) \
  X(double, learning_rate, 1e-3, above(0), "Adam's rate") \
  X(int64_t, n_steps, 2048, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, 0.95, from(0, 1), "From 0 for the critic's advantages to 1 for the rewards'") \
  X(int64_t, batch_size, 128, at_least(1), "Steps in each update") \
  X(int64_t, n_critic_updates, 10, at_least(1), "Passes of the critic over each rollout") \
  X(double, target_kl, 0.01, above(0), "The limit of a step's KL divergence") \
  X(std::string, kl_reduction, "mean", any(), "mean or sum of the KL divergences of a continuous action's dimensions") \
  X(int64_t, cg_max_steps, 15, from(1, 1000), "Steps of conjugate gradients") \
  X(double, cg_damping, 0.1, at_least(0), "Added to the diagonal of the Fisher matrix") \
  X(int64_t, line_search_max_iter, 10, at_least(1), "Lengths of step to try") \
  X(double, line_search_shrinking_factor, 0.8, above(0, 1), "From each length to the next") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are sb3-contrib's. learning_rate and batch_size are the critic's.
struct TrpoOptions {
  TACHY_OPTIONS(TACHY_TRPO_OPTIONS)
  /// Networks of your own, in place of the Mlps.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
};

/// `direction`, where product(direction) is about `gradient`, at the length at which half of direction times
/// product(direction) is `max_kl`; or zeros if there is no such direction. It can be compiled.
Tensor natural_step(const Tensor& gradient, const std::function<Tensor(const Tensor&)>& product,
                    int64_t iterations, double max_kl);

/// Trust Region Policy Optimization (Schulman et al. 2015, arXiv:1502.05477).
class Trpo : public OnPolicyAgent {
 public:
  explicit Trpo(EnvSource env, const TrpoOptions& options = {}, uint64_t seed = 0, Device device = {});

  void update(const Rollout& rollout) override;
  /// The actor's Fisher matrix over these observations and those of any other ranks, undamped, times a vector
  /// of all its parameters in a row.
  Tensor fisher_product(const Tensor& obs, const Tensor& vector) const;

 protected:
  NamedTensors learned() const override;

 private:
  /// Returns gain, kl and step_share.
  Tensor improve_actor(const Rollout& rollout);
  Tensor objective(const Rollout& rollout) const;
  /// Returns the parameters, the full step, the objective, and the distribution's outputs and log_stddev.
  std::vector<Tensor> propose(const Rollout& rollout) const;
  /// Moves the actor by a share of the proposal's step, and returns the gain in the objective and the KL
  /// divergence.
  Tensor attempt(const Rollout& rollout, const std::vector<Tensor>& proposal, const Tensor& share) const;
  Tensor improve_critic(const Rollout& batch);

  TrpoOptions options_;
  /// What the KL divergence of a whole action is divided by.
  double kl_divisor_;
  nn::Adam critic_adam_;
  RolloutFunction<std::vector<Tensor>> propose_;
  RolloutFunction<Tensor, std::vector<Tensor>, Tensor> attempt_;
  RolloutFunction<Tensor> improve_critic_;
  /// A forward pass of the actor in training mode, which moves running statistics such as batch norm's.
  RolloutFunction<void> track_statistics_;
};

}  // namespace tachy::rl
