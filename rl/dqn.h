#pragma once

#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_DQN_OPTIONS(X) \
  TACHY_REPLAY_OPTIONS(X, /*learning_rate=*/1e-4, /*batch_size=*/32, /*tau=*/1, /*train_freq=*/4) \
  X(int64_t, target_update_interval, 10'000, at_least(1), "Environment steps between updates of the target network") \
  TACHY_EPSILON_OPTIONS(X, /*exploration_fraction=*/0.1) \
  X(double, max_grad_norm, 10, at_least(0), "Norm to which gradients are clipped; 0 for no clipping") \
  X(bool, double_q, false, any(), "Double Q-learning: the online network chooses the next action, and the target network evaluates it") \
  X(bool, dueling, false, any(), "Duelling network: one stream gives the state's value, and another each action's advantage") \
  X(int64_t, n_quantiles, 1, from(1, 10'000), "Quantiles of each action's return, as in QR-DQN; 1 for its mean alone") \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 64, 64) \
  TACHY_OFF_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct DqnOptions {
  TACHY_OPTIONS(TACHY_DQN_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe. The actor is the Q-network.
  NetworkMaker actor = {};
  EncoderMaker make_encoder = {};
  ReplayMaker make_replay = {};
};

/// Deep Q-learning (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2015, arXiv:1509.06461),
/// duelling (Wang et al. 2015, arXiv:1511.06581) and quantiles (Dabney et al. 2017, arXiv:1710.10044).
class Dqn : public OffPolicyAgent {
 public:
  explicit Dqn(EnvSource env, const DqnOptions& options = {}, uint64_t seed = 0, Device device = {});

  const GreedyPolicy& policy() const override { return q_; }
  /// Returns loss, value and epsilon.
  Tensor update(const Transitions& batch) override;

 protected:
  /// The loss between the network's outputs for the actions taken and their targets.
  Tensor loss_of(const Transitions& batch, const Tensor& value, const Tensor& target);
  Tensor epsilon() const;
  Tensor explore(const Tensor& obs) override;
  void after_step() override;

  DqnOptions options_;
  GreedyPolicy q_;
  Network target_;
  nn::Adam adam_;
  Compiled<void()> update_target_;
};

}  // namespace tachy::rl
