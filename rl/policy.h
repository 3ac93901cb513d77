#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/safetensors.h>
#include <tachy/rl/action_distribution.h>
#include <tachy/rl/env.h>
#include <tachy/rl/network.h>
#include <tachy/rl/normalizer.h>

namespace tachy::rl {

/// What Policy::predict() takes besides an observation.
struct PredictOptions {
  bool greedy = true;
  /// 1 for each choice that is allowed, Space::mask_size() in all. Without it, all are.
  std::span<const float> action_mask = {};
  /// A recurrent policy's memory, Policy::state_size() floats, which the call updates. An episode starts from
  /// zeros.
  std::span<float> state = {};
};

/// A map from observations to actions: all that inference needs. One thread at a time may use it.
class Policy {
 public:
  /// Actions in the environment's units, and the recurrent state after them, if there is one.
  struct Decision {
    Tensor action;
    Tensor state = {};
  };

  virtual ~Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;

  const Space& observation_space() const { return observations_; }
  int64_t observation_size() const { return observations_.size(); }
  const Space& action_space() const { return actions_; }
  /// The floats of its recurrent state; 0 if it has no memory.
  virtual int64_t state_size() const { return 0; }
  /// Whether it was trained with action masks. Evaluation then reads the environment's.
  virtual bool uses_masks() const { return false; }

  /// One action in the environment's units: the greedy one, or a sample. Samples come from a stream of the
  /// policy's own, so they change nothing in training. It throws for an observation that is not finite, or is
  /// outside a discrete space. With built-in networks, only the first call of each kind allocates. With a
  /// custom network, so do the rare calls on which compile() checks that it has not changed.
  void predict(std::span<const float> observation, std::span<float> action,
               const PredictOptions& options) const;
  void predict(std::span<const float> observation, std::span<float> action, bool greedy = true) const {
    predict(observation, action, PredictOptions{.greedy = greedy});
  }
  /// Actions, in the environment's units, for observations with any leading axes. Like any function of
  /// tensors it can be compiled, and does not check their values.
  virtual Tensor act(const Tensor& observations, bool greedy) const = 0;
  /// act() with an action mask and a recurrent state for each observation, either of which may be undefined.
  /// The default takes neither.
  virtual Decision decide(const Tensor& observations, const Tensor& action_masks, const Tensor& state,
                          bool greedy) const;
  /// The contents of its model file, which load_policy() reads.
  virtual TensorFile model() const = 0;

 protected:
  Policy(Space observations, Space actions, Device device, const CompileOptions& compile_options = {});
  /// For observations in a flat box.
  Policy(int64_t observation_size, Space actions, Device device);

 private:
  Space observations_;
  Space actions_;
  Tensor observation_;
  mutable Tensor mask_;
  mutable Tensor state_;
  Switch is_greedy_;
  Switch has_mask_;
  /// Gives the action, and updates state_.
  Compiled<Tensor()> predict_;
};

/// Networks act between -1 and 1. This maps that range linearly to the bounds of a box.
class ActionScale {
 public:
  /// Throws, naming `user` and the dimension, unless the space is made of boxes with finite bounds.
  ActionScale(const Space& actions, std::string_view user, Device device = {});

  /// Exact at both ends, and never outside the bounds.
  Tensor operator()(const Tensor& unit) const;
  const Tensor& low() const { return low_; }
  const Tensor& high() const { return high_; }

 private:
  Tensor low_;
  Tensor high_;
};

/// A policy that is one network on normalised observations. act() and decide() normalise them and use eval
/// mode. The other functions of the classes below do neither, and take rows as a Network does.
class NetworkPolicy : public Policy {
 public:
  const Network& body() const { return body_; }
  virtual std::vector<Tensor> parameters() const { return body_.parameters(); }
  /// The policy's parameters and buffers; not copies.
  virtual NamedTensors state() const { return body_.state(); }
  int64_t state_size() const final { return body_.state_size(); }
  bool uses_masks() const final;
  Tensor act(const Tensor& observations, bool greedy) const final;
  Decision decide(const Tensor& observations, const Tensor& action_masks, const Tensor& state,
                  bool greedy) const final;
  TensorFile model() const override;
  /// The generator that it samples actions from.
  const Rng& rng() const { return rng_; }

 protected:
  /// `kind` names it in a model file. `seed` is for its samples.
  NetworkPolicy(std::string kind, Network body, const Space& actions, uint64_t seed, Normalizer normalizer);

  Device device() const { return rng_.state().device(); }
  /// Throws unless the network has that many outputs.
  void require_outputs(int64_t outputs) const;

 private:
  /// Actions in the environment's units, from the network's outputs. `mask` may be undefined.
  virtual Tensor choose(const Tensor& outputs, const Tensor& mask, bool greedy) const = 0;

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
  nn::SquashedNormal distribution(const Tensor& obs) const { return from_outputs(body()(obs)); }

 private:
  nn::SquashedNormal from_outputs(const Tensor& outputs) const;
  Tensor choose(const Tensor& outputs, const Tensor& mask, bool greedy) const override;

  ActionScale scale_;
};

/// The actor of TD3 and DDPG: the tanh of a network, scaled to the bounds. It has only greedy actions.
class DeterministicPolicy final : public NetworkPolicy {
 public:
  DeterministicPolicy(Network network, const Space& actions, Normalizer normalizer = {});

  /// Actions between -1 and 1.
  Tensor operator()(const Tensor& obs) const;

 private:
  Tensor choose(const Tensor& outputs, const Tensor& mask, bool greedy) const override;

  ActionScale scale_;
};

/// DQN's policy: the allowed action with the highest Q-value. Its samples are epsilon-greedy, with epsilon
/// 0.05.
///
/// The network has the same number of outputs for each action: its Q-value, or quantiles whose mean is that.
/// In a space of several choices, each combination is an action, and the last choice varies fastest.
class GreedyPolicy final : public NetworkPolicy {
 public:
  GreedyPolicy(Network network, const Space& actions, uint64_t seed = 0, Normalizer normalizer = {});

  /// The number of combinations. Throws, naming `user`, for real actions or more than 2^24.
  static int64_t count_actions(const Space& actions, std::string_view user);

  /// Epsilon-greedy actions.
  Tensor explore(const Tensor& obs, const Operand& epsilon, const Rng& rng) const;
  /// The best actions that the masks in `obs` allow, by the `outputs` of this network or of its target.
  Tensor best(const Tensor& outputs, const Tensor& obs) const;
  /// Those of `outputs` that are for `action`: a Q-value for each row, or [batch, quantiles].
  Tensor select(const Tensor& outputs, const Tensor& action) const;
  TensorFile model() const override;

 private:
  Tensor best_allowed(const Tensor& outputs, const Tensor& mask) const;
  Tensor epsilon_greedy(const Tensor& outputs, const Tensor& mask, const Operand& epsilon,
                        const Rng& rng) const;
  Tensor choose(const Tensor& outputs, const Tensor& mask, bool greedy) const override;

  int64_t count_;
  int64_t quantiles_;
};

/// Uniformly random choices of a space without real numbers, among those that `mask` allows if it is defined.
/// `batch` is the shape of the result without its last axis.
Tensor random_choices(const Space& actions, const Shape& batch, const Tensor& mask, const Rng& rng);

/// The actor of PPO and the other policy gradients, for any space. The log standard deviations of real
/// numbers are separate parameters, or with use_sde the network's, and act() clips to the bounds.
class StochasticPolicy final : public NetworkPolicy {
 public:
  StochasticPolicy(Network network, const Space& actions, double log_stddev = 0, uint64_t seed = 0,
                   Normalizer normalizer = {});

  /// The outputs that its network needs.
  static int64_t outputs_for(const Space& actions, bool use_sde = false);

  /// It follows the masks in `obs`.
  ActionDistribution distribution(const Tensor& obs) const { return distribution(body()(obs), obs); }
  /// The same, from the network's `outputs` for `obs`.
  ActionDistribution distribution(const Tensor& outputs, const Tensor& obs) const;
  std::vector<Tensor> parameters() const override;
  /// With "log_std" for real numbers.
  NamedTensors state() const override;

 private:
  ActionDistribution from_outputs(const Tensor& outputs) const;
  Tensor choose(const Tensor& outputs, const Tensor& mask, bool greedy) const override;

  Tensor log_stddev_;
  Tensor low_;
  Tensor high_;
};

/// Reads a model file, or that of a run's folder. `seed` is for its samples. A policy with a custom head
/// needs that head's maker as `actor`, and one whose encoder has no registered name needs `encoder`.
std::unique_ptr<Policy> load_policy(const std::filesystem::path& path, uint64_t seed = 0, Device device = {},
                                    const NetworkMaker& actor = {}, const EncoderMaker& encoder = {});

}  // namespace tachy::rl
