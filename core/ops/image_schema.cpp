#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <tachy/core/ops/image_schema.h>

namespace tachy::detail {

std::string NormAttrs::label(std::string_view op) const {
  return fmt::format("{}_{}{}{}{}", std::array{"layer", "rms", "batch", "batch"}[static_cast<size_t>(kind)],
                     op, addend ? "+add" : "", relu ? "+relu" : "",
                     epsilon == BatchNormOptions().epsilon ? "" : fmt::format(" epsilon={}", epsilon));
}

std::string ConvAttrs::label(std::string_view op) const {
  return fmt::format("{}{}{}{}{}{}{}", normalises_x ? "batch_norm+relu+" : "", op, bias ? "+bias" : "",
                     addend ? "+add" : "", normalises ? "+batch_norm" : "", relu ? "+relu" : "",
                     relu_grad ? "+relu_grad" : "");
}

std::string_view to_string(ConvPass pass) {
  return std::array{"forward", "input_grad", "weight_grad"}[static_cast<size_t>(pass)];
}

ConvAlgorithm named_for(ConvPass pass, const ConvAlgorithms& algorithms) {
  return std::array{algorithms.forward, algorithms.input_grad,
                    algorithms.weight_grad}[static_cast<size_t>(pass)];
}

ConvShapes::ConvShapes(const OpCall& call)
    : pass(&call.op == &ops::conv2d              ? ConvPass::forward
           : &call.op == &ops::conv2d_input_grad ? ConvPass::input_grad
                                                 : ConvPass::weight_grad),
      x(call.inputs[0].shape),
      weight(call.inputs[1].shape),
      y(call.outputs[0].shape) {
  if (pass != ConvPass::forward) std::swap(y, pass == ConvPass::input_grad ? x : weight);
}

std::string layer_name(const OpCall& call) {
  const auto [pass, x, weight, y] = ConvShapes(call);
  const ConvOptions options = call.attrs.as<ConvAttrs>().options;
  const auto unless = [](Size2 plain, char letter, Size2 size) {
    return size == plain ? "" : fmt::format(",{}{}x{}", letter, size.height, size.width);
  };
  return fmt::format("{}x{}x{}>{},k{}x{}{}{}{}{}", x[1], x[2], x[3], y[1], weight[2], weight[3],
                     unless(1, 's', options.stride), unless(0, 'p', options.padding),
                     unless(1, 'd', options.dilation),
                     options.groups == 1 ? "" : fmt::format(",g{}", options.groups));
}

bool fits(ConvAlgorithm algorithm, const ConvOptions& options, const Shape& weight, DType dtype) {
  if (algorithm == ConvAlgorithm::automatic || algorithm == ConvAlgorithm::tune ||
      algorithm == ConvAlgorithm::gemm)
    return true;
  if (dtype == DType::float64 || algorithm > ConvAlgorithm::tune) return false;
  return algorithm == ConvAlgorithm::direct ||
         (weight[2] == 3 && weight[3] == 3 && (options.stride == 1 || options.stride == 2) &&
          options.dilation == 1 && options.groups == 1);
}

bool is_channels_last(const Layout& x) {
  return x.rank() > 2 && !x.is_dense() && same_places(x, channels_last(x.shape, x.dtype));
}

Layout channels_last(const Shape& shape, DType dtype) {
  Layout layout = Layout::dense(shape, dtype);
  for (int axis = 2; axis < shape.rank(); ++axis) layout.strides[axis] *= std::max<int64_t>(shape[1], 1);
  layout.strides[1] = 1;
  return layout;
}

}  // namespace tachy::detail
