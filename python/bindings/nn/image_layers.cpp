#include <tachy/nn/image_layers.h>

#include "bind_layer.h"

namespace tachy::python {

using namespace nb::literals;

void bind_image_layers(nb::module_& module) {
  const nn::Conv2dOptions conv;
  bind_layer(
      module, "Conv2d",
      "conv2d() with a weight of shape [outputs, inputs / groups, height, width], and a bias for each "
      "output\n"
      "channel.",
      +[](int64_t inputs, int64_t outputs, Size2 kernel, const Rng& rng, Size2 stride, Size2 padding,
          Size2 dilation, int64_t groups, ConvAlgorithms algorithms, ImageLayout layout, bool bias,
          nn::Init init, double gain) {
        return nn::Conv2d(inputs, outputs, kernel, rng,
                          {stride, padding, dilation, groups, algorithms, layout, bias, init, gain});
      },
      "inputs"_a, "outputs"_a, "kernel"_a, "rng"_a, nb::kw_only(), "stride"_a = conv.stride,
      "padding"_a = conv.padding, "dilation"_a = conv.dilation, "groups"_a = conv.groups,
      "algorithms"_a = conv.algorithms, "layout"_a = conv.layout, "bias"_a = conv.bias, "init"_a = conv.init,
      "gain"_a = conv.gain);
  bind_layer(
      module, "BatchNorm",
      "batch_norm() on [batch, channels, ...], with the state of PyTorch's BatchNorm1d and BatchNorm2d.",
      +[](int64_t channels, double epsilon, double momentum) {
        return nn::BatchNorm(channels, epsilon, momentum);
      },
      "channels"_a, "epsilon"_a = 1e-5, "momentum"_a = 0.1);
  const nn::BatchRenormOptions renorm;
  bind_layer(
      module, "BatchRenorm",
      "Batch renormalisation on [batch, channels, ...]: a batch norm that, after `warmup_steps` batches,\n"
      "corrects its results in training toward those of the running statistics.",
      +[](int64_t channels, double epsilon, double momentum, int64_t warmup_steps) {
        return nn::BatchRenorm(channels, {epsilon, momentum, warmup_steps});
      },
      "channels"_a, nb::kw_only(), "epsilon"_a = renorm.epsilon, "momentum"_a = renorm.momentum,
      "warmup_steps"_a = renorm.warmup_steps);
  bind_layer(
      module, "GroupNorm",
      "group_norm() on [batch, channels, ...], with a weight and a bias for each channel.",
      +[](int64_t groups, int64_t channels, double epsilon) {
        return nn::GroupNorm(groups, channels, epsilon);
      },
      "groups"_a, "channels"_a, "epsilon"_a = 1e-5);
}

}  // namespace tachy::python
