#include <tachy/nn/conv_layers.h>

#include "bind_layer.h"

namespace tachy::python {

using namespace nb::literals;

void bind_conv_layers(nb::module_& module) {
  const nn::Conv1dOptions conv;
  bind_layer(
      module, "Conv1d",
      "conv1d() with a weight of shape [outputs, inputs / groups, kernel], and a bias for each output "
      "channel.",
      +[](int64_t inputs, int64_t outputs, int64_t kernel, const Rng& rng, int64_t stride, int64_t padding,
          int64_t dilation, int64_t groups, bool bias, nn::Init init, double gain) {
        return nn::Conv1d(inputs, outputs, kernel, rng,
                          {stride, padding, dilation, groups, bias, init, gain});
      },
      "inputs"_a, "outputs"_a, "kernel"_a, "rng"_a, nb::kw_only(), "stride"_a = conv.stride,
      "padding"_a = conv.padding, "dilation"_a = conv.dilation, "groups"_a = conv.groups,
      "bias"_a = conv.bias, "init"_a = conv.init, "gain"_a = conv.gain);
  const nn::ConvTranspose2dOptions transposed;
  bind_layer(
      module, "ConvTranspose2d",
      "conv_transpose2d() with a weight of shape [inputs, outputs / groups, height, width], and a bias for "
      "each\n"
      "output channel.",
      +[](int64_t inputs, int64_t outputs, Size2 kernel, const Rng& rng, Size2 stride, Size2 padding,
          Size2 output_padding, Size2 dilation, int64_t groups, bool bias, nn::Init init, double gain) {
        return nn::ConvTranspose2d(inputs, outputs, kernel, rng,
                                   {stride, padding, output_padding, dilation, groups, bias, init, gain});
      },
      "inputs"_a, "outputs"_a, "kernel"_a, "rng"_a, nb::kw_only(), "stride"_a = transposed.stride,
      "padding"_a = transposed.padding, "output_padding"_a = transposed.output_padding,
      "dilation"_a = transposed.dilation, "groups"_a = transposed.groups, "bias"_a = transposed.bias,
      "init"_a = transposed.init, "gain"_a = transposed.gain);
}

}  // namespace tachy::python
