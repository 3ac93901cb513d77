#pragma once

#include <optional>
#include <vector>

#include <tachy/experiment/options.h>
#include <tachy/nn/optimizers.h>
#include <tachy/rl/agent.h>

namespace tachy::rl {

// clang-format off
#define TACHY_SAC_OPTIONS(X) \
  X(double, learning_rate, 3e-4, above(0), "Adam's rate, for the actor, the critics and the temperature") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Steps that the replay buffer keeps") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, 256, at_least(1), "Steps sampled for each update") \
  X(double, tau, 0.005, above(0, 1), "The share by which the target critics follow in each update") \
  X(double, gamma, 0.99, from(0, 1), "The discount") \
  X(int64_t, train_freq, 1, at_least(1), "Steps between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(1), "Updates in each round") \
  X(std::optional<double>, ent_coef, std::nullopt, at_least(0), "The temperature; auto learns it, from 1") \
  X(std::optional<double>, target_entropy, std::nullopt, any(), "What it aims for; auto is -1 for each action") \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{256, 256}), at_least(1), "The hidden layers' widths") \
  X(nn::Activation, activation, nn::Activation::relu, any(), "relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::pytorch, any(), "How weights start: pytorch, glorot, he or orthogonal")
// clang-format on

/// The names and defaults are Stable-Baselines3's.
struct SacOptions {
  TACHY_OPTIONS(TACHY_SAC_OPTIONS)
};

/// Soft Actor-Critic with twin critics and a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).
class Sac : public OffPolicyAgent {
 public:
  explicit Sac(std::unique_ptr<Env> env, const SacOptions& options = {}, uint64_t seed = 0,
               Device device = {});

  const SquashedGaussianPolicy& policy() const override { return actor_; }
  /// Returns critic_loss, actor_loss and ent_coef.
  Tensor update(const Transitions& batch) override;

 private:
  /// Two estimates of the value of an action.
  class Critics : public nn::Module {
   public:
    Critics(nn::Mlp first, nn::Mlp second);
    std::pair<Tensor, Tensor> operator()(const Tensor& obs, const Tensor& action) const;
    Tensor min_q(const Tensor& obs, const Tensor& action) const;

   private:
    nn::Mlp first_;
    nn::Mlp second_;
  };

  Tensor explore(const Tensor& obs) override;
  NamedTensors learned() const override;

  nn::Mlp make_network(int64_t inputs, int64_t outputs) const;
  Critics make_critics() const;
  /// Actions and their log-probabilities.
  std::pair<Tensor, Tensor> sample(const Tensor& obs) const;
  Tensor critic_loss(const Transitions& batch, const Tensor& alpha) const;

  SacOptions options_;
  SquashedGaussianPolicy actor_;
  Critics critics_;
  Critics targets_;
  Tensor log_alpha_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  nn::Adam alpha_adam_;
};

}  // namespace tachy::rl
