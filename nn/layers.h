#pragma once

#include <string_view>
#include <vector>

#include <tachy/core/rng.h>
#include <tachy/nn/init.h>
#include <tachy/nn/module.h>

// Layers are float32, on the device of their generator. Their tensors have PyTorch's names and layouts.
namespace tachy::nn {

enum class Activation : uint8_t { relu, tanh, elu, gelu, leaky_relu, sigmoid, silu };

Activation parse_activation(std::string_view name);
std::string_view to_string(Activation activation);
Tensor activate(const Tensor& x, Activation activation);

struct LinearOptions {
  bool bias = true;
  Init init = Init::pytorch;
  /// Multiplies the initial weights.
  double gain = 1;
};

/// x * transpose(weight) + bias, along the last axis.
class Linear : public Module {
 public:
  Linear(int64_t inputs, int64_t outputs, const Rng& rng, const LinearOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  /// The weight, of shape [outputs, inputs].
  const Tensor& weight() const { return weight_; }
  /// Undefined if the layer has no bias.
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
};

/// Linear layers with the activation between them, and none after the last.
class Mlp : public Module {
 public:
  /// `sizes` are the input, hidden and output widths. Orthogonal hidden layers get a gain of sqrt(2).
  Mlp(const std::vector<int64_t>& sizes, Activation activation, const Rng& rng, Init init = Init::pytorch);

  Tensor operator()(const Tensor& x) const;
  const std::vector<Linear>& layers() const { return layers_; }
  Activation activation() const { return activation_; }

 private:
  std::vector<Linear> layers_;
  Activation activation_;
};

/// Normalises the last axis to mean 0 and variance 1, then scales and shifts it.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t size, double epsilon = 1e-5);

  Tensor operator()(const Tensor& x) const;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  double epsilon_;
};

/// rms_norm() over the last axis, with a learnable weight.
class RmsNorm : public Module {
 public:
  explicit RmsNorm(int64_t size, double epsilon = 1e-6);

  Tensor operator()(const Tensor& x) const;
  const Tensor& weight() const { return weight_; }

 private:
  Tensor weight_;
  double epsilon_;
};

/// In training mode, zeroes each element with the given probability and scales the rest up to keep the mean.
/// Its generator is split from `rng` and is part of its state(). Inside a Shard, an input whose batch axis is
/// not the Shard's needs `rng.with_batch_axis(axis)`.
class Dropout : public Module {
 public:
  Dropout(double probability, const Rng& rng);

  Tensor operator()(const Tensor& x) const;

 private:
  double probability_;
  Rng rng_;
};

}  // namespace tachy::nn
