#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/safetensors.h>
#include <tachy/nn/distributions.h>
#include <tachy/rl/env.h>
#include <tachy/rl/network.h>
#include <tachy/rl/normalizer.h>

namespace tachy::rl {

/// A map from observations to actions: all that inference needs. One thread at a time may use it.
class Policy {
 public:
  virtual ~Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;

  int64_t observation_size() const { return observation_.numel(); }
  const Space& action_space() const { return actions_; }

  /// One action in the environment's units: the greedy one, or a sample. Samples come from a stream of the
  /// policy's own, so they change nothing in training. It throws for an observation that is not finite, or is
  /// outside a discrete space. With an nn::Mlp, only the first call of each kind allocates. With a
  /// custom network, so do the rare calls on which compile() checks that it has not changed.
  void predict(std::span<const float> observation, std::span<float> action, bool greedy = true) const;
  /// Actions, in the environment's units, for observations with any leading axes. Like any function of
  /// tensors it can be compiled, and does not check their values.
  virtual Tensor act(const Tensor& observations, bool greedy) const = 0;
  /// The contents of its model file, which load_policy() reads.
  virtual TensorFile model() const = 0;

 protected:
  /// `observation_choices` is the count of a discrete observation space, and 0 for a box.
  Policy(int64_t observation_size, Space actions, Device device, int64_t observation_choices = 0,
         const CompileOptions& compile_options = {});

 private:
  Space actions_;
  int64_t observation_choices_;
  Tensor observation_;
  Compiled<Tensor()> greedy_;
  Compiled<Tensor()> sampled_;
};

/// Networks act between -1 and 1. This maps that range linearly to the bounds of a box.
class ActionScale {
 public:
  /// Throws, naming `user` and the dimension, unless the space is a box with finite bounds.
  ActionScale(const Space& actions, std::string_view user, Device device = {});

  /// Exact at both ends, and never outside the bounds.
  Tensor operator()(const Tensor& unit) const;
  const Tensor& low() const { return low_; }
  const Tensor& high() const { return high_; }

 private:
  Tensor low_;
  Tensor high_;
};

/// A policy that is one network on normalised observations. act() normalises them and uses eval mode; the
/// other functions of the classes below do neither.
class NetworkPolicy : public Policy {
 public:
  const Network& body() const { return body_; }
  virtual std::vector<Tensor> parameters() const { return body_.parameters(); }
  /// The policy's parameters and buffers; not copies.
  virtual NamedTensors state() const { return body_.state(); }
  Tensor act(const Tensor& observations, bool greedy) const final;
  TensorFile model() const final;
  /// The generator that it samples actions from.
  const Rng& rng() const { return rng_; }

 protected:
  /// `kind` names it in a model file. `seed` is for its samples.
  NetworkPolicy(std::string kind, Network body, const Space& actions, uint64_t seed, Normalizer normalizer);

  Device device() const { return rng_.state().device(); }

 private:
  /// As act(), on normalised observations.
  virtual Tensor choose(const Tensor& obs, bool greedy) const = 0;

  std::string kind_;
  Network body_;
  Normalizer normalizer_;
  Rng rng_;
};

/// SAC's actor. One network gives the mean and the log standard deviation, clamped to [-20, 2], of a normal
/// whose tanh is scaled to the bounds.
class SquashedGaussianPolicy final : public NetworkPolicy {
 public:
  /// `network` has two outputs for each action: first the means.
  SquashedGaussianPolicy(Network network, const Space& actions, uint64_t seed = 0,
                         Normalizer normalizer = {});
  /// The distribution of actions between -1 and 1.
  nn::SquashedNormal distribution(const Tensor& observations) const;

 private:
  Tensor choose(const Tensor& obs, bool greedy) const override;

  ActionScale scale_;
};

/// The actor of TD3 and DDPG: the tanh of a network, scaled to the bounds. It has only greedy actions.
class DeterministicPolicy final : public NetworkPolicy {
 public:
  DeterministicPolicy(Network network, const Space& actions, Normalizer normalizer = {});

  /// Actions between -1 and 1.
  Tensor operator()(const Tensor& obs) const;

 private:
  Tensor choose(const Tensor& obs, bool greedy) const override;

  ActionScale scale_;
};

/// DQN's policy: the action with the highest Q-value. Its samples are epsilon-greedy, with epsilon 0.05.
class GreedyPolicy final : public NetworkPolicy {
 public:
  GreedyPolicy(Network network, const Space& actions, uint64_t seed = 0, Normalizer normalizer = {});

  /// Epsilon-greedy actions.
  Tensor explore(const Tensor& obs, const Operand& epsilon, const Rng& rng) const;

 private:
  Tensor choose(const Tensor& obs, bool greedy) const override;
};

/// A Categorical over discrete actions, or independent Normals. Actions are float32 rows, as the environment
/// takes them, and each other result has one value for each row.
class ActionDistribution {
 public:
  /// `outputs` are the logits if `log_stddev` has no elements, and else the means.
  ActionDistribution(Tensor outputs, Tensor log_stddev)
      : outputs_(std::move(outputs)), log_stddev_(std::move(log_stddev)) {}

  const Tensor& outputs() const { return outputs_; }
  const Tensor& log_stddev() const { return log_stddev_; }
  Tensor mode() const;
  /// The sample is detached from the gradient.
  Tensor sample(const Rng& rng) const;
  Tensor log_prob(const Tensor& action) const;
  Tensor entropy() const;
  /// KL(this || other).
  Tensor kl_divergence(const ActionDistribution& other) const;

 private:
  bool is_discrete() const { return log_stddev_.numel() == 0; }
  nn::Normal normal() const { return nn::Normal::with_log_stddev(outputs_, log_stddev_); }

  Tensor outputs_;
  Tensor log_stddev_;
};

/// The actor of PPO, TRPO and VPG. For a box, the log standard deviations are separate parameters, and act()
/// clips to the bounds.
class StochasticPolicy final : public NetworkPolicy {
 public:
  StochasticPolicy(Network network, const Space& actions, double log_stddev = 0, uint64_t seed = 0,
                   Normalizer normalizer = {});

  ActionDistribution distribution(const Tensor& obs) const { return {body()(obs), log_stddev_}; }
  std::vector<Tensor> parameters() const override;
  /// With "log_std" for a box.
  NamedTensors state() const override;

 private:
  Tensor choose(const Tensor& obs, bool greedy) const override;

  Tensor log_stddev_;
  Tensor low_;
  Tensor high_;
};

/// Reads a model file, or that of a run's folder. `seed` is for its samples. A policy with a custom
/// network needs that network's maker as `actor`.
std::unique_ptr<Policy> load_policy(const std::filesystem::path& path, uint64_t seed = 0, Device device = {},
                                    const NetworkMaker& actor = {});

}  // namespace tachy::rl
