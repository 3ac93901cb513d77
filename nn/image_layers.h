#pragma once

#include <tachy/core/image_ops.h>
#include <tachy/nn/init.h>
#include <tachy/nn/module.h>

namespace tachy::nn {

struct Conv2dOptions {
  /// The fields from `stride` to `layout` are those of ConvOptions.
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
  ConvAlgorithms algorithms = {};
  ImageLayout layout = ImageLayout::automatic;
  bool bias = true;
  Init init = Init::pytorch;
  /// Multiplies the initial weights.
  double gain = 1;
};

/// conv2d() with a learnable weight, and a bias for each output channel.
class Conv2d : public Module {
 public:
  Conv2d(int64_t inputs, int64_t outputs, Size2 kernel, const Rng& rng, const Conv2dOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  /// The weight, of shape [outputs, inputs / groups, height, width].
  const Tensor& weight() const { return weight_; }
  /// Undefined if the layer has no bias.
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  ConvOptions options_;
};

/// batch_norm() on [batch, channels, ...], with the state() of PyTorch's BatchNorm1d and BatchNorm2d.
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t channels, double epsilon = 1e-5, double momentum = 0.1);

  Tensor operator()(const Tensor& x) const;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  Tensor running_mean_;
  Tensor running_variance_;
  Tensor batches_;
  double momentum_;
  double epsilon_;
};

struct BatchRenormOptions {
  double epsilon = 0.001;
  /// The weight of each batch in the running statistics.
  double momentum = 0.01;
  /// The corrections apply once the layer has trained on more batches than this.
  int64_t warmup_steps = 100'000;
};

/// Batch renormalisation (Ioffe, 2017) on [batch, channels, ...], with the state() of BatchNorm. Training
/// normalises by the batch's mean and unbiased variance. After the warm-up it also scales by r in [1/3, 3]
/// and shifts by d in [-5, 5], without gradients, to give what evaluation gives with the running statistics.
class BatchRenorm : public Module {
 public:
  explicit BatchRenorm(int64_t channels, const BatchRenormOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  Tensor running_mean_;
  Tensor running_variance_;
  Tensor batches_;
  BatchRenormOptions options_;
};

/// group_norm() with a learnable weight and bias for each channel.
class GroupNorm : public Module {
 public:
  GroupNorm(int64_t groups, int64_t channels, double epsilon = 1e-5);

  Tensor operator()(const Tensor& x) const { return group_norm(x, groups_, weight_, bias_, epsilon_); }
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
  int64_t groups_;
  double epsilon_;
};

}  // namespace tachy::nn
