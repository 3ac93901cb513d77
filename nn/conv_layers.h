#pragma once

#include <tachy/core/image_ops.h>
#include <tachy/nn/init.h>
#include <tachy/nn/module.h>

// The 1-D and the transposed convolution. Conv2d is in image_layers.h.
namespace tachy::nn {

struct Conv1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  Init init = Init::pytorch;
  /// Multiplies the initial weights.
  double gain = 1;
};

/// conv1d() with a learnable weight, and a bias for each output channel.
class Conv1d : public Module {
 public:
  Conv1d(int64_t inputs, int64_t outputs, int64_t kernel, const Rng& rng, const Conv1dOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  /// The weight, of shape [outputs, inputs / groups, kernel].
  const Tensor& weight() const { return weight_; }
  /// Undefined if the layer has no bias.
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  ConvOptions options_;
};

struct ConvTranspose2dOptions {
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 output_padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  /// As in PyTorch, the fan-in is taken from the weight's second axis, which here counts outputs.
  Init init = Init::pytorch;
  /// Multiplies the initial weights.
  double gain = 1;
};

/// conv_transpose2d() with a learnable weight, and a bias for each output channel.
class ConvTranspose2d : public Module {
 public:
  ConvTranspose2d(int64_t inputs, int64_t outputs, Size2 kernel, const Rng& rng,
                  const ConvTranspose2dOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  /// The weight, of shape [inputs, outputs / groups, height, width].
  const Tensor& weight() const { return weight_; }
  /// Undefined if the layer has no bias.
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  ConvOptions options_;
  Size2 output_padding_;
};

}  // namespace tachy::nn
