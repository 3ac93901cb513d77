#pragma once

#include <optional>

#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_SAC_OPTIONS(X) \
  X(double, learning_rate, 3e-4, above(0), "Adam's rate") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Steps that the replay buffer keeps") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, 256, at_least(1), "Steps in each update") \
  X(double, tau, 0.005, above(0, 1), "The share by which the target networks follow each time") \
  X(double, gamma, 0.99, from(0, 1), "The discount") \
  X(int64_t, train_freq, 1, at_least(1), "Steps of each environment between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(-1), "Updates in each round; -1 for one for each step that it took") \
  X(std::optional<double>, ent_coef, std::nullopt, at_least(0), "The temperature; auto learns it, from 1") \
  X(std::optional<double>, target_entropy, std::nullopt, any(), "What it aims for; auto is -1 for each action") \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{256, 256}), at_least(1), "The hidden layers' widths") \
  X(nn::Activation, activation, nn::Activation::relu, any(), "relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::pytorch, any(), "How weights start: pytorch, glorot, he or orthogonal") \
  X(int64_t, n_critics, 2, from(1, 100), "Critics, of which the least value counts") \
  TACHY_OFF_POLICY_OPTIONS(X)
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct SacOptions {
  TACHY_OPTIONS(TACHY_SAC_OPTIONS)
  /// Networks of your own, in place of the Mlps.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
};

/// Soft Actor-Critic with twin critics and a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).
class Sac : public OffPolicyAgent {
 public:
  explicit Sac(EnvSource env, const SacOptions& options = {}, uint64_t seed = 0, Device device = {});

  const SquashedGaussianPolicy& policy() const override { return actor_; }
  /// Returns critic_loss, actor_loss and ent_coef.
  Tensor update(const Transitions& batch) override;

 protected:
  /// The one value that the critics' values stand for.
  virtual Tensor combine(const std::vector<Tensor>& values) const { return minimum_of(values); }
  Tensor explore(const Tensor& obs) override;
  NamedTensors learned() const override;

 private:
  /// Actions and their log-probabilities.
  std::pair<Tensor, Tensor> sample(const Tensor& obs) const;

  SacOptions options_;
  SquashedGaussianPolicy actor_;
  /// And their targets.
  std::pair<Critics, Critics> critics_;
  Tensor log_alpha_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  nn::Adam alpha_adam_;
};

}  // namespace tachy::rl
