#pragma once

#include <tachy/rl/noise.h>
#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_DDPG_OPTIONS(X) \
  X(double, learning_rate, 1e-3, above(0), "Adam's rate") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Steps that the replay buffer keeps") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, 256, at_least(1), "Steps in each update") \
  X(double, tau, 0.005, above(0, 1), "The share by which the target networks follow each time") \
  X(double, gamma, 0.99, from(0, 1), "The discount") \
  X(int64_t, train_freq, 1, at_least(1), "Steps of each environment between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(-1), "Updates in each round; -1 for one for each step that it took") \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{400, 300}), at_least(1), "The hidden layers' widths") \
  X(nn::Activation, activation, nn::Activation::relu, any(), "relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::pytorch, any(), "How weights start: pytorch, glorot, he or orthogonal") \
  TACHY_NOISE_OPTIONS(X) \
  TACHY_OFF_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's, but for the noise, which is that of Fujimoto et al. 2018.
struct DdpgOptions {
  TACHY_OPTIONS(TACHY_DDPG_OPTIONS)
  /// Networks of your own, in place of the Mlps.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
};

/// Deep Deterministic Policy Gradient (Lillicrap et al. 2015, arXiv:1509.02971).
class Ddpg : public OffPolicyAgent {
 public:
  explicit Ddpg(EnvSource env, const DdpgOptions& options = {}, uint64_t seed = 0, Device device = {});

  const DeterministicPolicy& policy() const override { return actor_; }
  /// Returns critic_loss and actor_loss.
  Tensor update(const Transitions& batch) override;

 protected:
  Tensor explore(const Tensor& obs) override;
  NamedTensors learned() const override;

 private:
  DdpgOptions options_;
  DeterministicPolicy actor_;
  Network actor_target_;
  /// One critic, and its target.
  std::pair<Critics, Critics> critics_;
  ActionNoise noise_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
};

}  // namespace tachy::rl
