#pragma once

#include <tachy/core/detail/backend.h>
#include <tachy/core/image_ops.h>

// The attributes and operands of the ops on images.
namespace tachy::detail {

/// "batch_norm" reads x, mean, variance, weight and bias, and then any addend. It gives
/// relu((x - mean) / sqrt(variance + epsilon) * weight + bias + addend). The statistics come from
/// "channel_moments", and are then float64.
///
/// "batch_norm_grad" reads the same five, the gradient of that result, and then any addend. It gives the
/// gradients of x (with the statistics as functions of x, and plus the addend), of the weight and of the
/// bias.
///
/// A GPU's library may do a training step's share of all three. "library_norm" reads x, weight and bias, and
/// gives the result, the mean, the variance and a state. "library_norm_grad" reads x, weight, bias, the
/// result, the mean, the state and the gradient, and gives the three gradients. Neither has an addend.
struct NormAttrs {
  double epsilon = 0;
  /// Whether the statistics are the batch's own.
  bool training = false;
  bool addend = false;
  bool relu = false;

  static NormAttrs from(const Attrs& attrs);
  Attrs attrs() const;
};

/// Three ops relate an image x, a weight w and a result y, and each one's gradients are the other two:
/// "conv2d"(x, w) gives y, "conv2d_input_grad"(y, w) gives x, and "conv2d_weight_grad"(x, y) gives w.
struct ConvAttrs {
  ConvOptions options;
  /// What "conv2d" goes on to do, in this order: add one more input; do "batch_norm" by four more; and then a
  /// ReLU. "conv2d_input_grad" can do the first.
  bool addend = false;
  bool normalises = false;
  bool relu = false;
  double epsilon = 0;
  /// Whether x is not stored, but is "batch_norm" and a ReLU of the first input, by the four after the
  /// second.
  bool normalises_x = false;
  double x_epsilon = 0;

  static ConvAttrs from(const Attrs& attrs);
  Attrs attrs() const;
};

enum class ConvPass : uint8_t { forward, input_grad, weight_grad };

std::string_view to_string(ConvPass pass);
ConvAlgorithm named_for(ConvPass pass, const ConvAlgorithms& algorithms);

inline bool is_conv(const OpDef& op) { return op.name.starts_with("conv2d"); }

/// The shapes of x, w and y in a call of any of the three.
struct ConvShapes {
  explicit ConvShapes(const OpCall& call);

  /// As if it were done directly.
  double flops() const { return 2.0 * y.numel() * weight.numel() / weight[0]; }

  ConvPass pass;
  Shape x;
  Shape weight;
  Shape y;
};

/// Such as "64x32x32>128,k3x3,s2x2,p1x1": the input, the outputs, and each option that is not the default.
std::string layer_name(const OpCall& call);

/// "max_pool_index" gives, for each window, the position of its greatest element within the channel.
/// "avg_pool2d" and "avg_unpool2d" are each other's gradient.
struct PoolAttrs {
  Size2 window;
  Size2 stride;
  Size2 padding;

  static PoolAttrs from(const Attrs& attrs);
  Attrs attrs() const;
};

/// On the CPU.
bool fits(ConvAlgorithm algorithm, const ConvOptions& options, const Shape& weight, DType dtype);

/// The layout of [batch, channels, ...] in which each position's channels lie together.
Layout channels_last(const Shape& shape, DType dtype);
/// Whether it is that, and not dense as well.
bool is_channels_last(const Layout& x);

/// Where a position beyond an edge is mirrored to. The edge itself is not repeated.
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
