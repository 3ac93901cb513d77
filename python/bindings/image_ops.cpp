#include <tachy/core/image_ops.h>

#include "float64_rule.h"

namespace tachy::python {

using namespace nb::literals;

namespace {

template <Tensor (*kPool)(const Tensor&, Size2, const PoolOptions&)>
Tensor pool_with_keywords(const Tensor& x, Size2 window, std::optional<Size2> stride, Size2 padding) {
  return kPool(x, window, {stride, padding});
}

}  // namespace

void bind_image_ops(nb::module_& m) {
  const ConvOptions conv;
  m.def("conv2d",
        op(+[](const Tensor& x, const Tensor& weight, Size2 stride, Size2 padding, Size2 dilation,
               int64_t groups, ConvAlgorithms algorithms, ImageLayout layout) {
          return conv2d(x, weight, {stride, padding, dilation, groups, algorithms, layout});
        }),
        "x"_a, "weight"_a, "stride"_a = conv.stride, "padding"_a = conv.padding, "dilation"_a = conv.dilation,
        "groups"_a = conv.groups, "algorithms"_a = "auto", "layout"_a = "auto",
        "The cross-correlation of [batch, channels, height, width] with [outputs, channels / groups, height, "
        "width].");
  m.def("conv1d",
        op(+[](const Tensor& x, const Tensor& weight, Size2 stride, Size2 padding, Size2 dilation,
               int64_t groups, ConvAlgorithms algorithms, ImageLayout layout) {
          return conv1d(x, weight, {stride, padding, dilation, groups, algorithms, layout});
        }),
        "x"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = conv.groups,
        "algorithms"_a = "auto", "layout"_a = "auto",
        "The cross-correlation of [batch, channels, length] with [outputs, channels / groups, length].");
  m.def("conv_transpose2d",
        op(+[](const Tensor& x, const Tensor& weight, Size2 stride, Size2 padding, Size2 dilation,
               int64_t groups, ConvAlgorithms algorithms, ImageLayout layout, Size2 output_padding) {
          return conv_transpose2d(x, weight, {stride, padding, dilation, groups, algorithms, layout},
                                  output_padding);
        }),
        "x"_a, "weight"_a, "stride"_a = conv.stride, "padding"_a = conv.padding, "dilation"_a = conv.dilation,
        "groups"_a = conv.groups, "algorithms"_a = "auto", "layout"_a = "auto", "output_padding"_a = 0,
        "The transpose of conv2d(), with a weight of [channels, outputs / groups, height, width]. "
        "`output_padding` adds rows and columns at the end.");

  const auto stride = "stride"_a = nb::none();
  m.def("max_pool2d", op(pool_with_keywords<max_pool2d>), "x"_a, "window"_a, stride, "padding"_a = 0,
        "The maximum of each window. The stride defaults to the size of the window.");
  m.def("avg_pool2d", op(pool_with_keywords<avg_pool2d>), "x"_a, "window"_a, stride, "padding"_a = 0,
        "The mean of each window, in which padding counts as zeros. The stride defaults to the size of the "
        "window.");
  m.def("global_avg_pool2d", op(global_avg_pool2d), "x"_a, "The mean of each channel: [batch, channels].");

  const BatchNormOptions norm;
  m.def(
      "batch_norm",
      [](Tensor x, Tensor weight, Tensor bias, nb::typed<nb::handle, Tensor> running_mean,
         nb::typed<nb::handle, Tensor> running_variance, bool training, double momentum, double epsilon,
         bool synchronized) {
        const auto statistic = [&](nb::handle given) {
          if (training && tensor_in(given) == nullptr) refuse_type("a tensor, which training updates", given);
          return Convert<Tensor>::from(given);
        };
        Tensor mean = statistic(running_mean);
        Tensor variance = statistic(running_variance);
        const Float64Rule rule =
            training ? Float64Rule(x, weight, bias) : Float64Rule(x, weight, bias, mean, variance);
        return rule.marked(
            batch_norm(x, weight, bias, mean, variance, {training, momentum, epsilon, synchronized}));
      },
      "x"_a, "weight"_a, "bias"_a, "running_mean"_a, "running_variance"_a, "training"_a = norm.training,
      "momentum"_a = norm.momentum, "epsilon"_a = norm.epsilon, "synchronized"_a = norm.synchronized,
      "Normalises each channel of [batch, channels, ...]. In training it uses the batch's statistics, and "
      "updates the running ones.");
  m.def("group_norm",
        op(+[](const Tensor& x, int64_t groups, const std::optional<Tensor>& weight,
               const std::optional<Tensor>& bias, double epsilon) {
          return group_norm(x, groups, weight.value_or(Tensor()), bias.value_or(Tensor()), epsilon);
        }),
        "x"_a, "groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5,
        "Normalises each sample of [batch, channels, ...] over each group of consecutive channels.");
}

}  // namespace tachy::python
