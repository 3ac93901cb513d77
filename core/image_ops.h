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
  /// On the CPU, chosen from the shapes alone, so the choice repeats; on a GPU, as `tune`. Its name is
  /// "auto".
  automatic,
  /// Patches copied into rows, times the weights, by OpenBLAS. It fits every convolution.
  gemm,
  /// Register tiles that read the image where it lies. It needs float32.
  direct,
  /// F(4x4, 3x3): a quarter of the multiplications, or 9 in 16 with a stride of 2, and about five times the
  /// rounding error. It needs float32, a 3x3 kernel, one group, strides both 1 or both 2, and no dilation.
  winograd,
  /// The fastest of those that fit, timed when a shape is first met. See conv_picks().
  tune,
  // Only a GPU has the rest.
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
  /// A pass that its algorithm does not fit takes `automatic` and is no error. A GPU says so on standard
  /// error.
  bool where_it_fits = false;
};

/// How compile() stores the images that a convolution reads and writes. To the caller they are always NCHW.
enum class ImageLayout : uint8_t {
  /// As suits the kernels: nhwc on the CPU and for a GPU's tensor cores, else nchw. Its name is "auto".
  automatic,
  nchw,
  /// With the channels last, wherever no neighbour needs them otherwise.
  nhwc,
};

ImageLayout parse_image_layout(std::string_view name);

struct ConvOptions {
  bool operator==(const ConvOptions&) const = default;

  Size2 stride = 1;
  /// Zeros, on both sides.
  Size2 padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
  /// One that does not fit is an error.
  ConvAlgorithms algorithms = {};
  ImageLayout layout = ImageLayout::automatic;
};

/// The cross-correlation, as in PyTorch. `weight` is [outputs, channels / groups, height, width].
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

struct PoolOptions {
  /// By default the size of the window.
  std::optional<Size2> stride = std::nullopt;
  /// At most half of the window.
  Size2 padding = 0;
};

/// The first of tied elements gets the gradient, as in PyTorch.
Tensor max_pool2d(const Tensor& x, Size2 window, const PoolOptions& options = {});
/// The padding counts, as zeros.
Tensor avg_pool2d(const Tensor& x, Size2 window, const PoolOptions& options = {});
/// The mean of each channel: [batch, channels].
Tensor global_avg_pool2d(const Tensor& x);

struct BatchNormOptions {
  /// Use the batch's own statistics, and move the running ones toward them.
  bool training = true;
  double momentum = 0.1;
  double epsilon = 1e-5;
  /// In training, take the statistics over the batches of all ranks.
  bool synchronized = false;
};

/// Normalises each channel of [batch, channels, ...], then scales and shifts it. The other four have one
/// value for each channel. The running variance is unbiased, as in PyTorch.
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_variance, const BatchNormOptions& options = {});

/// Normalises each sample of [batch, channels, ...] over each of `groups` runs of its channels, as in
/// PyTorch. `weight` and `bias` have one value for each channel, and either may be undefined.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon = 1e-5);

}  // namespace tachy
