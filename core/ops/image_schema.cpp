#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <tachy/core/ops/image_schema.h>

namespace tachy::detail {

NormAttrs NormAttrs::from(const Attrs& attrs) {
  return {attrs.reals[0], attrs.ints[0] != 0, attrs.ints[1] != 0, attrs.ints[2] != 0};
}

Attrs NormAttrs::attrs() const { return {{training, addend, relu}, {epsilon}}; }

ConvAttrs ConvAttrs::from(const Attrs& attrs) {
  const std::vector<int64_t>& i = attrs.ints;
  const auto algorithm = [&](size_t at) { return static_cast<ConvAlgorithm>(i[at]); };
  ConvAlgorithms algorithms(algorithm(7), algorithm(8), algorithm(9));
  algorithms.where_it_fits = i[15] != 0;
  return {{{i[0], i[1]}, {i[2], i[3]}, {i[4], i[5]}, i[6], algorithms, static_cast<ImageLayout>(i[14])},
          i[10] != 0,
          i[11] != 0,
          i[12] != 0,
          attrs.reals[0],
          i[13] != 0,
          attrs.reals[1]};
}

Attrs ConvAttrs::attrs() const {
  const auto& [stride, padding, dilation, groups, algorithms, layout] = options;
  return {{stride.height, stride.width, padding.height, padding.width, dilation.height, dilation.width,
           groups, static_cast<int64_t>(algorithms.forward), static_cast<int64_t>(algorithms.input_grad),
           static_cast<int64_t>(algorithms.weight_grad), addend, normalises, relu, normalises_x,
           static_cast<int64_t>(layout), algorithms.where_it_fits},
          {epsilon, x_epsilon}};
}

std::string_view to_string(ConvPass pass) {
  return std::array{"forward", "input_grad", "weight_grad"}[static_cast<size_t>(pass)];
}

ConvAlgorithm named_for(ConvPass pass, const ConvAlgorithms& algorithms) {
  return std::array{algorithms.forward, algorithms.input_grad,
                    algorithms.weight_grad}[static_cast<size_t>(pass)];
}

ConvShapes::ConvShapes(const OpCall& call)
    : pass(call.op.name == "conv2d"              ? ConvPass::forward
           : call.op.name == "conv2d_input_grad" ? ConvPass::input_grad
                                                 : ConvPass::weight_grad),
      x(call.inputs[0].shape),
      weight(call.inputs[1].shape),
      y(call.outputs[0].shape) {
  if (pass != ConvPass::forward) std::swap(y, pass == ConvPass::input_grad ? x : weight);
}

std::string layer_name(const OpCall& call) {
  const auto [pass, x, weight, y] = ConvShapes(call);
  const ConvOptions options = ConvAttrs::from(call.attrs).options;
  const auto unless = [](Size2 plain, char letter, Size2 size) {
    return size == plain ? "" : fmt::format(",{}{}x{}", letter, size.height, size.width);
  };
  return fmt::format("{}x{}x{}>{},k{}x{}{}{}{}{}", x[1], x[2], x[3], y[1], weight[2], weight[3],
                     unless(1, 's', options.stride), unless(0, 'p', options.padding),
                     unless(1, 'd', options.dilation),
                     options.groups == 1 ? "" : fmt::format(",g{}", options.groups));
}

PoolAttrs PoolAttrs::from(const Attrs& attrs) {
  const std::vector<int64_t>& i = attrs.ints;
  return {{i[0], i[1]}, {i[2], i[3]}, {i[4], i[5]}};
}

Attrs PoolAttrs::attrs() const {
  return {{window.height, window.width, stride.height, stride.width, padding.height, padding.width}};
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
