#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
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

/// A call of a public convolution, with the operands that its errors name.
struct ConvCall {
  [[noreturn]] void refuse_shapes(std::string_view rule) const {
    refuse("{}: {}: input {} and weight {}", name, rule, to_string(given_x.shape()),
           to_string(given_weight.shape()));
  }

  void check(int rank) const {
    const auto& [stride, padding, dilation, groups, algorithms, layout] = options;
    const auto [least, most] =
        std::minmax({stride.height, stride.width, dilation.height, dilation.width, groups});
    if (least < 1 || std::min(padding.height, padding.width) < 0 ||
        std::max({most, padding.height, padding.width}) > 1 << 20) {
      refuse(
          "{}: stride, dilation and groups must be at least 1, padding at least 0, and none above a million",
          name);
    }
    if (given_x.rank() != rank || given_weight.rank() != rank || given_weight.numel() == 0)
      refuse_shapes(
          fmt::format("both need {} axes, and the weight some elements", rank == 4 ? "four" : "three"));
  }

  /// ops::conv2d on the operands as images.
  Tensor forward(const Tensor& x, const Tensor& weight) const {
    const auto& [stride, padding, dilation, groups, algorithms, layout] = options;
    if (x.size(1) != weight.size(1) * groups)
      refuse_shapes(groups == 1 ? "channels differ" : fmt::format("channels differ, in {} groups", groups));
    if (weight.size(0) % groups != 0) refuse_shapes(fmt::format("the outputs do not make {} groups", groups));
    const Shape shape{
        x.size(0), weight.size(0),
        window_count(x.size(2), dilation.height * (weight.size(2) - 1) + 1, stride.height, padding.height),
        window_count(x.size(3), dilation.width * (weight.size(3) - 1) + 1, stride.width, padding.width)};
    if (std::min({shape[2], shape[3], x.size(2), x.size(3)}) == 0)
      refuse_shapes("the padded image is smaller than the kernel");
    return apply_op(ops::conv2d, x, weight, shape);
  }

  /// Applies `op` in the operands' common type, with algorithms that support them.
  Tensor apply_op(const OpDef& op, const Tensor& x, const Tensor& weight, const Shape& shape) const {
    DType dtype = std::max(x.dtype(), weight.dtype());
    if (!is_floating(dtype))
      refuse("{}: needs a floating-point input or weight, not {}", name, to_string(dtype));
    if (dtype == DType::float32 && (mixes_precision(x) || mixes_precision(weight))) dtype = DType::bfloat16;
    ConvAttrs attrs{options};
    ConvAlgorithms& named = attrs.options.algorithms;
    // On a GPU, cuDNN decides which algorithms support the convolution.
    const bool is_on_cpu = !is_gpu(x.device()) && !is_gpu(weight.device());
    for (ConvAlgorithm* algorithm : {&named.forward, &named.input_grad, &named.weight_grad}) {
      if (!is_on_cpu || fits(*algorithm, options, weight.shape(), dtype)) continue;
      if (*algorithm > ConvAlgorithm::tune) {
        if (!named.where_it_fits)
          refuse("{}: {} needs a GPU; the CPU has gemm, direct and winograd", name, to_string(*algorithm));
        warn_once(
            fmt::format("{} needs a GPU, so the CPU chooses its own algorithms", to_string(*algorithm)));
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
    return apply(op, {x.to(dtype), weight.to(dtype)}, attrs, shape, dtype);
  }

  std::string_view name;
  const Tensor& given_x;
  const Tensor& given_weight;
  ConvOptions options;
};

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
  const ConvCall call{"conv2d", x, weight, options};
  call.check(4);
  return call.forward(x, weight);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  ConvCall call{"conv1d", x, weight, options};
  call.check(3);
  for (const Size2& option : {options.stride, options.padding, options.dilation}) {
    if (option.height != option.width)
      refuse("conv1d: each option is one number, not {} and {}", option.height, option.width);
  }
  call.options.stride.height = call.options.dilation.height = 1;
  call.options.padding.height = 0;
  return squeeze(call.forward(unsqueeze(x, 2), unsqueeze(weight, 2)), 2);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const ConvOptions& options,
                        Size2 output_padding) {
  const ConvCall call{"conv_transpose2d", x, weight, options};
  call.check(4);
  const auto& [stride, padding, dilation, groups, algorithms, layout] = options;
  if (x.size(1) != weight.size(0)) call.refuse_shapes("channels differ");
  if (x.size(1) % groups != 0) call.refuse_shapes(fmt::format("the channels do not make {} groups", groups));
  Shape shape{x.size(0), weight.size(1) * groups};
  std::vector<std::pair<int64_t, int64_t>> widths(2);
  for (const auto side : {&Size2::height, &Size2::width}) {
    const int axis = shape.rank();
    const int64_t extra = output_padding.*side;
    if (extra < 0 || extra >= std::max(stride.*side, dilation.*side)) {
      refuse(
          "conv_transpose2d: output_padding must be at least 0, and below the stride or the dilation, not {}",
          extra);
    }
    shape.push_back((x.size(axis) - 1) * stride.*side + dilation.*side * (weight.size(axis) - 1) + 1 -
                    2 * padding.*side + extra);
    if (std::min(shape[axis], x.size(axis)) < 1) call.refuse_shapes("the input or the output has no pixels");
    // A whole stride of output padding makes room for another window, whose input is zero.
    widths.emplace_back(0, extra / stride.*side);
  }
  const bool is_padded = widths[2].second > 0 || widths[3].second > 0;
  return call.apply_op(ops::conv2d_input_grad, is_padded ? pad(x, widths) : x, weight, shape);
}

}  // namespace tachy
