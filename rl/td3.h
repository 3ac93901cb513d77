#pragma once

#include <tachy/rl/noise.h>
#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_TD3_OPTIONS(X) \
  X(double, learning_rate, 1e-3, above(0), "Adam's rate") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Steps that the replay buffer keeps") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, 256, at_least(1), "Steps in each update") \
  X(double, tau, 0.005, above(0, 1), "The share by which the target networks follow each time") \
  X(double, gamma, 0.99, from(0, 1), "The discount") \
  X(int64_t, train_freq, 1, at_least(1), "Steps of each environment between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(-1), "Updates in each round; -1 for one for each step that it took") \
  X(int64_t, policy_delay, 2, at_least(1), "Updates of the critics for each of the actor and the targets") \
  X(double, target_policy_noise, 0.2, at_least(0), "The deviation of the noise on the target's actions, where the bounds are -1 and 1") \
  X(double, target_noise_clip, 0.5, at_least(0), "The limit of that noise") \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{400, 300}), at_least(1), "The hidden layers' widths") \
  X(nn::Activation, activation, nn::Activation::relu, any(), "relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::pytorch, any(), "How weights start: pytorch, glorot, he or orthogonal") \
  X(int64_t, n_critics, 2, from(1, 100), "Critics, of which the least value counts") \
  TACHY_NOISE_OPTIONS(X) \
  TACHY_OFF_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's, but for the noise, which is that of Fujimoto et al. 2018.
struct Td3Options {
  TACHY_OPTIONS(TACHY_TD3_OPTIONS)
  /// Networks of your own, in place of the Mlps.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
};

/// Twin Delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477).
class Td3 : public OffPolicyAgent {
 public:
  explicit Td3(EnvSource env, const Td3Options& options = {}, uint64_t seed = 0, Device device = {});

  const DeterministicPolicy& policy() const override { return actor_; }
  /// Returns critic_loss and the latest actor_loss.
  Tensor update(const Transitions& batch) override;

 protected:
  /// The target actor's actions with clipped noise.
  Tensor smoothed_action(const Tensor& obs) const;
  Tensor explore(const Tensor& obs) override;
  NamedTensors learned() const override;

 private:
  Td3Options options_;
  DeterministicPolicy actor_;
  Network actor_target_;
  /// And their targets.
  std::pair<Critics, Critics> critics_;
  ActionNoise noise_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  Tensor actor_loss_;
};

}  // namespace tachy::rl
