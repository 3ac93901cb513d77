#pragma once

#include <tachy/core/image_ops.h>
#include <tachy/core/ops/schema.h>

// The attributes and operands of norms, convolutions and pooling.
namespace tachy::detail {

/// Where a norm takes its statistics from.
enum class NormKind : uint8_t {
  /// The mean and the variance of each row, along the last axis.
  layer,
  /// The mean square of each row, with no mean subtracted.
  rms,
  /// Two inputs with a value for each channel (axis 1), which channel_moments computed from x.
  batch,
  /// Two inputs with a value for each channel, such as running statistics, that get no gradient.
  frozen,
};

/// The positions of the first inputs of norm and norm_grad. Only a batch norm has the last two.
enum NormInput : uint8_t { kNormX, kNormWeight, kNormBias, kNormMean, kNormVariance };

/// norm gives relu((x - mean) / sqrt(variance + epsilon) * weight + bias + addend). Any addend comes after
/// the inputs of NormInput.
///
/// norm_grad reads those inputs, the gradient of the result, and then any addend. It gives the gradient of
/// x, with the statistics as functions of x, plus the addend. For a batch norm it also gives the gradients of
/// the weight and the bias.
struct NormAttrs {
  bool operator==(const NormAttrs&) const = default;
  std::string label(std::string_view op) const;
  bool is_per_channel() const { return kind >= NormKind::batch; }

  NormKind kind = NormKind::batch;
  double epsilon = 0;
  /// A fused addition and ReLU. Only passes set them, and only for a batch norm.
  bool addend = false;
  bool relu = false;
};

/// Three ops relate an image x, a weight w and a result y, and each one's gradients are the other two:
/// conv2d(x, w) gives y, conv2d_input_grad(y, w) gives x, and conv2d_weight_grad(x, y) gives w.
///
/// The fields after `options` describe fused ops. Only passes set them.
struct ConvAttrs {
  bool operator==(const ConvAttrs&) const = default;
  std::string label(std::string_view op) const;

  ConvOptions options;
  /// The epilogue of conv2d and conv2d_input_grad, in this order: add a vector with a value for each channel;
  /// add an image; apply a batch norm, with four more inputs; apply a ReLU; apply the gradient of a ReLU,
  /// whose result is one more input.
  bool bias = false;
  bool addend = false;
  bool normalises = false;
  bool relu = false;
  bool relu_grad = false;
  double epsilon = 0;
  /// Whether x is relu(batch_norm(first input)). The batch norm's four vectors follow the second input.
  bool normalises_x = false;
  double x_epsilon = 0;
  /// Whether the last input is the weight once more, packed for the kernel.
  bool packed = false;
};

enum class ConvPass : uint8_t { forward, input_grad, weight_grad };

std::string_view to_string(ConvPass pass);
ConvAlgorithm named_for(ConvPass pass, const ConvAlgorithms& algorithms);

/// The shapes of x, w and y in a call of any of the three convolution ops.
struct ConvShapes {
  explicit ConvShapes(const OpCall& call);

  ConvPass pass;
  Shape x;
  Shape weight;
  Shape y;
};

/// A convolution's name in profiles, such as "64x32x32>128,k3x3,s2x2,p1x1": the input, the output channels,
/// and each option that is not the default.
std::string layer_name(const OpCall& call);

/// max_pool_index gives, for each window, the position of its greatest element within the channel.
/// avg_pool2d and avg_unpool2d are each other's gradient.
struct PoolAttrs {
  bool operator==(const PoolAttrs&) const = default;

  Size2 window;
  Size2 stride;
  Size2 padding;
};

/// Whether the CPU's `algorithm` supports a convolution with these options, weight shape and type.
bool fits(ConvAlgorithm algorithm, const ConvOptions& options, const Shape& weight, DType dtype);

/// The channels-last (NHWC) layout of a tensor of shape [batch, channels, ...].
Layout channels_last(const Shape& shape, DType dtype);
/// Whether `x` is channels-last, and not also contiguous.
bool is_channels_last(const Layout& x);

/// The source index of `position` under reflection padding. The edge itself is not repeated.
constexpr int64_t reflected(int64_t position, int64_t size) {
  if (size == 1) return 0;
  while (position < 0 || position >= size) position = position < 0 ? -position : 2 * (size - 1) - position;
  return position;
}

/// How many windows of `reach` elements fit along a padded axis.
constexpr int64_t window_count(int64_t size, int64_t reach, int64_t stride, int64_t padding) {
  return size + 2 * padding < reach ? 0 : (size + 2 * padding - reach) / stride + 1;
}

}  // namespace tachy::detail
