#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/safetensors.h>
#include <tachy/nn/distributions.h>
#include <tachy/nn/layers.h>
#include <tachy/rl/env.h>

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
  /// policy's own, so they change nothing in training.
  void predict(std::span<const float> observation, std::span<float> action, bool greedy = true) const;
  /// Actions, in the environment's units, for observations with any leading axes.
  virtual Tensor act(const Tensor& observations, bool greedy) const = 0;
  /// What load_policy() needs.
  virtual TensorFile model() const = 0;

 protected:
  Policy(int64_t observation_size, Space actions, Device device);

 private:
  Space actions_;
  Tensor observation_;
  Compiled<Tensor()> greedy_;
  Compiled<Tensor()> sampled_;
};

/// Networks act between -1 and 1. This is the straight line from there to the bounds of a box.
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

/// SAC's actor. One network gives the mean and the log of the deviation, clamped to [-20, 2], of a normal
/// whose tanh is scaled to the bounds.
class SquashedGaussianPolicy final : public Policy {
 public:
  /// `network` has two outputs for each action: first the means.
  SquashedGaussianPolicy(nn::Mlp network, const Space& actions, uint64_t seed = 0);

  const nn::Mlp& network() const { return network_; }
  /// Over actions between -1 and 1.
  nn::SquashedNormal distribution(const Tensor& observations) const;
  Tensor act(const Tensor& observations, bool greedy) const override;
  TensorFile model() const override;

 private:
  nn::Mlp network_;
  ActionScale scale_;
  Rng rng_;
};

/// Reads a model file, or that of a run's folder. `seed` is for its samples.
std::unique_ptr<Policy> load_policy(const std::filesystem::path& path, uint64_t seed = 0, Device device = {});

}  // namespace tachy::rl
