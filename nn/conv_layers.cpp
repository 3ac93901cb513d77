// The convolution layers. Conv2d is declared in image_layers.h.

#include <fmt/format.h>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/nn/conv_layers.h>
#include <tachy/nn/image_layers.h>

namespace tachy::nn {
namespace {

void check_conv_sizes(std::string_view layer, int64_t inputs, int64_t outputs, int64_t groups,
                      const Shape& kernel) {
  if (std::min({inputs, outputs, groups, std::ranges::min(kernel)}) < 1 || inputs % groups != 0 ||
      outputs % groups != 0) {
    detail::refuse(
        "{}: sizes must be at least 1, and the groups must divide the channels: {} to {} in {} groups, by {}",
        layer, inputs, outputs, groups, fmt::join(kernel, "x"));
  }
}

}  // namespace

Conv1d::Conv1d(int64_t inputs, int64_t outputs, int64_t kernel, const Rng& rng, const Conv1dOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  check_conv_sizes("Conv1d", inputs, outputs, options.groups, {kernel});
  const Shape shape{outputs, inputs / options.groups, kernel};
  weight_ = add_parameter("weight", initial_weights(shape, options.init, rng, options.gain));
  if (options.bias) bias_ = add_parameter("bias", initial_bias(shape, options.init, rng));
}

Tensor Conv1d::operator()(const Tensor& x) const {
  const Tensor y = conv1d(x, weight_, options_);
  return bias_.defined() ? y + reshape(bias_.to(y.dtype()), {-1, 1}) : y;
}

Conv2d::Conv2d(int64_t inputs, int64_t outputs, Size2 kernel, const Rng& rng, const Conv2dOptions& options)
    : options_{options.stride, options.padding,    options.dilation,
               options.groups, options.algorithms, options.layout} {
  check_conv_sizes("Conv2d", inputs, outputs, options.groups, {kernel.height, kernel.width});
  const Shape shape{outputs, inputs / options.groups, kernel.height, kernel.width};
  weight_ = add_parameter("weight", initial_weights(shape, options.init, rng, options.gain));
  if (options.bias) bias_ = add_parameter("bias", initial_bias(shape, options.init, rng));
}

Tensor Conv2d::operator()(const Tensor& x) const {
  const Tensor y = conv2d(x, weight_, options_);
  return bias_.defined() ? y + reshape(bias_.to(y.dtype()), {-1, 1, 1}) : y;
}

ConvTranspose2d::ConvTranspose2d(int64_t inputs, int64_t outputs, Size2 kernel, const Rng& rng,
                                 const ConvTranspose2dOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups},
      output_padding_(options.output_padding) {
  check_conv_sizes("ConvTranspose2d", inputs, outputs, options.groups, {kernel.height, kernel.width});
  Shape shape{inputs, outputs / options.groups, kernel.height, kernel.width};
  weight_ = add_parameter("weight", initial_weights(shape, options.init, rng, options.gain));
  shape[0] = outputs;
  if (options.bias) bias_ = add_parameter("bias", initial_bias(shape, options.init, rng));
}

Tensor ConvTranspose2d::operator()(const Tensor& x) const {
  const Tensor y = conv_transpose2d(x, weight_, options_, output_padding_);
  return bias_.defined() ? y + reshape(bias_.to(y.dtype()), {-1, 1, 1}) : y;
}

}  // namespace tachy::nn
