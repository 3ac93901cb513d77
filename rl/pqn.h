#pragma once

#include <tachy/rl/rollout_agent.h>

namespace tachy::rl {

// clang-format off
#define TACHY_PQN_OPTIONS(X) \
  X(double, learning_rate, 2.5e-4, above(0), "Learning rate of Adam") \
  X(int64_t, n_steps, 128, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, 0.65, from(0, 1), "Lambda of the Q(lambda) returns: 0 for one-step TD, 1 for Monte Carlo") \
  X(int64_t, batch_size, 128, at_least(1), "Transitions in each minibatch") \
  X(int64_t, n_epochs, 4, at_least(1), "Epochs of minibatch updates on each rollout") \
  X(double, gamma, 0.99, from(0, 1), "Discount factor") \
  TACHY_EPSILON_OPTIONS(X, /*exploration_fraction=*/0.5) \
  X(double, max_grad_norm, 10, at_least(0), "Norm to which gradients are clipped; 0 for no clipping") \
  TACHY_MLP_OPTIONS(X, relu, orthogonal, 120, 84) \
  TACHY_AGENT_OPTIONS_WITH(X, /*layer_norm=*/true) \
  TACHY_RECURRENT_OPTIONS(X)
// clang-format on

/// The defaults are CleanRL's, under Stable-Baselines3's names, but for n_envs and learning_rate_schedule.
struct PqnOptions {
  TACHY_OPTIONS(TACHY_PQN_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe. The actor is the Q-network.
  NetworkMaker actor = {};
  EncoderMaker make_encoder = {};
};

/// The Parallelised Q-Network: Q(lambda) on rollouts, with layer norm in place of a replay buffer and a
/// target network (Gallici et al. 2024, arXiv:2407.04811).
class Pqn : public RolloutAgent {
 public:
  explicit Pqn(EnvSource env, const PqnOptions& options = {}, uint64_t seed = 0, Device device = {});

  const GreedyPolicy& policy() const override { return q_; }
  void update(const Rollout& rollout) override;

 protected:
  /// One step of Adam. It returns loss, value and epsilon.
  virtual Tensor improve(const Rollout& batch);
  Tensor epsilon() const;
  /// Its log-probabilities are 0, since nothing reads them.
  std::pair<Tensor, Tensor> explore(const Tensor& obs) override;
  /// The Q-value of the best allowed action, which makes the rollout's `returns` those of Q(lambda).
  Tensor value(const Tensor& obs) const override;

  PqnOptions options_;
  GreedyPolicy q_;
  nn::Adam adam_;
  RolloutFunction<Tensor> improve_;
};

}  // namespace tachy::rl
