#pragma once

#include <optional>
#include <string_view>

#include <tachy/core/tensor.h>

// Ops on images, which are [batch, channels, height, width]. All can be differentiated any number of times.
namespace tachy {

/// One number for both axes, or {height, width}.
struct Size2 {
  Size2(int64_t both) : height(both), width(both) {}
  Size2(int64_t rows, int64_t columns) : height(rows), width(columns) {}
  bool operator==(const Size2&) const = default;

  int64_t height;
  int64_t width;
};

/// docs/cuda.md says which of cuDNN's algorithms each name means on a GPU.
enum class ConvAlgorithm : uint8_t {
  /// "auto": on the CPU, a deterministic choice from the shapes; on a GPU, the same as `tune`.
  automatic,
  /// im2col and a matrix product by OpenBLAS. It supports every convolution.
  gemm,
  /// Direct convolution in register tiles, with no copy of the image. It needs float32.
  direct,
  /// Winograd F(4x4, 3x3): a quarter of the multiplications, or 9 in 16 with a stride of 2, and about five
  /// times the
  /// rounding error. It needs float32, a 3x3 kernel, one group, strides both 1 or both 2, and no dilation.
  winograd,
  /// The fastest supported algorithm, benchmarked on the first use of a shape. See conv_picks().
  tune,
  // The remaining algorithms need a GPU.
  implicit_gemm,
  winograd_fused,
  winograd_nonfused,
  fft,
};

ConvAlgorithm parse_conv_algorithm(std::string_view name);
std::string_view to_string(ConvAlgorithm algorithm);

/// One algorithm for all three passes, or {forward, input_grad, weight_grad}.
struct ConvAlgorithms {
  ConvAlgorithms(ConvAlgorithm all = ConvAlgorithm::automatic) : ConvAlgorithms(all, all, all) {}
  ConvAlgorithms(ConvAlgorithm first, ConvAlgorithm second, ConvAlgorithm third)
      : forward(first), input_grad(second), weight_grad(third) {}
  bool operator==(const ConvAlgorithms&) const = default;

  ConvAlgorithm forward;
  ConvAlgorithm input_grad;
  ConvAlgorithm weight_grad;
  /// Fall back to `automatic` for a pass that the algorithm does not support. A GPU then warns.
  bool where_it_fits = false;
};

/// How compile() stores the images that a convolution reads and writes. To the caller they are always NCHW.
enum class ImageLayout : uint8_t {
  /// "auto": nhwc on the CPU and for a GPU's tensor cores, and otherwise nchw.
  automatic,
  nchw,
  /// Channels last, except where a neighbouring op needs NCHW.
  nhwc,
};

ImageLayout parse_image_layout(std::string_view name);

struct ConvOptions {
  bool operator==(const ConvOptions&) const = default;

  Size2 stride = 1;
  /// Zero padding, added on both sides.
  Size2 padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
  /// An algorithm that does not support the convolution is an error, unless `where_it_fits` is set.
  ConvAlgorithms algorithms = {};
  ImageLayout layout = ImageLayout::automatic;
};

/// The cross-correlation, as in PyTorch. `weight` is [outputs, channels / groups, height, width].
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
/// conv2d() on [batch, channels, length], with one number for each option. `weight` is [outputs, channels /
/// groups, length].
Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
/// The transpose of conv2d(), as in PyTorch. `weight` is [channels, outputs / groups, height, width].
/// `output_padding` adds rows and columns at the end, to choose among the sizes that a stride allows.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {},
                        Size2 output_padding = 0);

struct PoolOptions {
  /// The stride defaults to the size of the window.
  std::optional<Size2> stride = std::nullopt;
  /// Padding on both sides, at most half of the window.
  Size2 padding = 0;
};

/// The first of tied elements gets the gradient, as in PyTorch.
Tensor max_pool2d(const Tensor& x, Size2 window, const PoolOptions& options = {});
/// Padding counts as zeros in the average, as with PyTorch's count_include_pad.
Tensor avg_pool2d(const Tensor& x, Size2 window, const PoolOptions& options = {});
/// The mean of each channel: [batch, channels].
Tensor global_avg_pool2d(const Tensor& x);

struct BatchNormOptions {
  /// Whether to use the batch's statistics and update the running ones, or use the running ones.
  bool training = true;
  double momentum = 0.1;
  double epsilon = 1e-5;
  /// In training, take the statistics over the batches of all ranks.
  bool synchronized = false;
};

/// Normalises each channel of [batch, channels, ...], then scales and shifts it. The other four tensors have
/// one value for each channel. The running variance is unbiased, as in PyTorch.
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_variance, const BatchNormOptions& options = {});

/// Normalises each sample of [batch, channels, ...] over each of `groups` groups of consecutive channels, as
/// in PyTorch. `weight` and `bias` have one value for each channel, and either may be undefined.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon = 1e-5);

}  // namespace tachy
