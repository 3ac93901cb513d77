#pragma once

#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_DQN_OPTIONS(X) \
  X(double, learning_rate, 1e-4, above(0), "Adam's rate") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Steps that the replay buffer keeps") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, 32, at_least(1), "Steps in each update") \
  X(double, tau, 1, above(0, 1), "The share by which the target networks follow each time") \
  X(double, gamma, 0.99, from(0, 1), "The discount") \
  X(int64_t, train_freq, 4, at_least(1), "Steps of each environment between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(-1), "Updates in each round; -1 for one for each step that it took") \
  X(int64_t, target_update_interval, 10'000, at_least(1), "Steps between the moves of the target network") \
  X(double, exploration_fraction, 0.1, above(0, 1), "The share of schedule_steps over which epsilon falls") \
  X(double, exploration_initial_eps, 1, from(0, 1), "The probability of a random action at first") \
  X(double, exploration_final_eps, 0.05, from(0, 1), "And from then on") \
  X(double, max_grad_norm, 10, at_least(0), "The limit of the gradient's norm; 0 for none") \
  X(bool, double_q, false, any(), "Let the network choose the next action, and the target network value it") \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{64, 64}), at_least(1), "The hidden layers' widths") \
  X(nn::Activation, activation, nn::Activation::relu, any(), "relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::pytorch, any(), "How weights start: pytorch, glorot, he or orthogonal") \
  TACHY_OFF_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct DqnOptions {
  TACHY_OPTIONS(TACHY_DQN_OPTIONS)
  /// A network of your own, in place of the Mlp. It gives a value for each choice.
  NetworkMaker actor = {};
};

/// Deep Q-learning (Mnih et al. 2015), and double Q-learning (van Hasselt et al. 2015, arXiv:1509.06461).
class Dqn : public OffPolicyAgent {
 public:
  explicit Dqn(EnvSource env, const DqnOptions& options = {}, uint64_t seed = 0, Device device = {});

  const GreedyPolicy& policy() const override { return q_; }
  /// Returns loss, value and epsilon.
  Tensor update(const Transitions& batch) override;

 protected:
  Tensor epsilon() const;
  Tensor explore(const Tensor& obs) override;
  void after_step() override;
  NamedTensors learned() const override;

 private:
  DqnOptions options_;
  GreedyPolicy q_;
  Network target_;
  nn::Adam adam_;
  Compiled<void()> move_target_;
};

}  // namespace tachy::rl
