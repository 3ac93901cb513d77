#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

constexpr std::array kAlgorithmNames{"auto", "gemm",          "direct",         "winograd",
                                     "tune", "implicit_gemm", "winograd_fused", "winograd_nonfused",
                                     "fft"};

/// The floating-point operations of a direct convolution, whatever the algorithm.
double conv_flops(const OpCall& call) {
  const ConvShapes shapes(call);
  return 2.0 * shapes.y.numel() * shapes.weight.numel() / shapes.weight[0];
}

/// The gradient of input i, which is `op` of the incoming gradient and the other input.
Tensor gradient_by(const OpDef& op, const GradContext& c, size_t i, bool gradient_first) {
  if (!c.needs(i)) return {};
  std::vector<Tensor> inputs{c.input(1 - i), c.grad()};
  if (gradient_first) std::swap(inputs[0], inputs[1]);
  return apply_for_input(op, inputs, c, i);
}

Gradients forward_gradient(const GradContext& c) {
  return {gradient_by(ops::conv2d_input_grad, c, 0, true), gradient_by(ops::conv2d_weight_grad, c, 1, false)};
}
Gradients input_grad_gradient(const GradContext& c) {
  return {gradient_by(ops::conv2d, c, 0, true), gradient_by(ops::conv2d_weight_grad, c, 1, true)};
}
Gradients weight_grad_gradient(const GradContext& c) {
  return {gradient_by(ops::conv2d_input_grad, c, 0, false), gradient_by(ops::conv2d, c, 1, false)};
}

}  // namespace

const OpDef detail::ops::conv2d{"conv2d", kConvolution, forward_gradient, nullptr, conv_flops};
const OpDef detail::ops::conv2d_input_grad{"conv2d_input_grad", kConvolution, input_grad_gradient, nullptr,
                                           conv_flops};
const OpDef detail::ops::conv2d_weight_grad{"conv2d_weight_grad", kConvolution, weight_grad_gradient, nullptr,
                                            conv_flops};

ConvAlgorithm parse_conv_algorithm(std::string_view name) {
  return static_cast<ConvAlgorithm>(
      index_of_name("convolution algorithm", name, {kAlgorithmNames.begin(), kAlgorithmNames.end()}));
}

std::string_view to_string(ConvAlgorithm algorithm) {
  return kAlgorithmNames.at(static_cast<size_t>(algorithm));
}

ImageLayout parse_image_layout(std::string_view name) {
  if (name == "channels_last") return ImageLayout::nhwc;
  return static_cast<ImageLayout>(index_of_name("layout", name, {"auto", "nchw", "nhwc"}));
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  const auto refuse_shapes = [&](std::string_view rule) {
    refuse("conv2d: {}: input {} and weight {}", rule, to_string(x.shape()), to_string(weight.shape()));
  };
  const auto& [stride, padding, dilation, groups, algorithms, layout] = options;
  const auto [least, most] =
      std::minmax({stride.height, stride.width, dilation.height, dilation.width, groups});
  if (least < 1 || std::min(padding.height, padding.width) < 0 ||
      std::max({most, padding.height, padding.width}) > 1 << 20) {
    refuse(
        "conv2d: stride, dilation and groups must be at least 1, padding at least 0, and none above a "
        "million");
  }
  if (x.rank() != 4 || weight.rank() != 4 || weight.numel() == 0)
    refuse_shapes("both need four axes, and the weight some elements");
  if (x.size(1) != weight.size(1) * groups)
    refuse_shapes(groups == 1 ? "channels differ" : fmt::format("channels differ, in {} groups", groups));
  if (weight.size(0) % groups != 0) refuse_shapes(fmt::format("the outputs do not make {} groups", groups));
  const Shape shape{
      x.size(0), weight.size(0),
      window_count(x.size(2), dilation.height * (weight.size(2) - 1) + 1, stride.height, padding.height),
      window_count(x.size(3), dilation.width * (weight.size(3) - 1) + 1, stride.width, padding.width)};
  if (std::min({shape[2], shape[3], x.size(2), x.size(3)}) == 0)
    refuse_shapes("the padded image is smaller than the kernel");

  DType dtype = std::max(x.dtype(), weight.dtype());
  if (!is_floating(dtype)) refuse("conv2d: needs a floating-point input or weight, not {}", to_string(dtype));
  if (dtype == DType::float32 && (mixes_precision(x) || mixes_precision(weight))) dtype = DType::bfloat16;
  ConvAttrs attrs{options};
  ConvAlgorithms& named = attrs.options.algorithms;
  // On a GPU, cuDNN decides which algorithms support the convolution.
  const bool is_on_cpu = !is_gpu(x.device()) && !is_gpu(weight.device());
  for (ConvAlgorithm* algorithm : {&named.forward, &named.input_grad, &named.weight_grad}) {
    if (!is_on_cpu || fits(*algorithm, options, weight.shape(), dtype)) continue;
    if (*algorithm > ConvAlgorithm::tune) {
      if (!named.where_it_fits)
        refuse("conv2d: {} needs a GPU; the CPU has gemm, direct and winograd", to_string(*algorithm));
      warn_once(fmt::format("{} needs a GPU, so the CPU chooses its own algorithms", to_string(*algorithm)));
    }
    if (!named.where_it_fits) {
      refuse_shapes(
          fmt::format("{} needs float32{}", to_string(*algorithm),
                      *algorithm == ConvAlgorithm::winograd
                          ? ", a 3x3 kernel, strides both 1 or both 2, and a dilation and groups of 1"
                          : ""));
    }
    *algorithm = ConvAlgorithm::automatic;
  }
  return apply(ops::conv2d, {x.to(dtype), weight.to(dtype)}, attrs, shape, dtype);
}

}  // namespace tachy
