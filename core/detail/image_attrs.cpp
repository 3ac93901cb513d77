#include <algorithm>

#include <tachy/core/detail/image_attrs.h>

namespace tachy::detail {

NormAttrs NormAttrs::from(const Attrs& attrs) {
  return {attrs.reals[0], attrs.ints[0] != 0, attrs.ints[1] != 0, attrs.ints[2] != 0};
}

Attrs NormAttrs::attrs() const { return {{training, addend, relu}, {epsilon}}; }

ConvAttrs ConvAttrs::from(const Attrs& attrs) {
  const std::vector<int64_t>& i = attrs.ints;
  const auto algorithm = [&](size_t at) { return static_cast<ConvAlgorithm>(i[at]); };
  return {{{i[0], i[1]}, {i[2], i[3]}, {i[4], i[5]}, i[6], {algorithm(7), algorithm(8), algorithm(9)}},
          i[10] != 0,
          i[11] != 0,
          i[12] != 0,
          attrs.reals[0]};
}

Attrs ConvAttrs::attrs() const {
  const auto& [stride, padding, dilation, groups, algorithms] = options;
  return {{stride.height, stride.width, padding.height, padding.width, dilation.height, dilation.width,
           groups, static_cast<int64_t>(algorithms.forward), static_cast<int64_t>(algorithms.input_grad),
           static_cast<int64_t>(algorithms.weight_grad), addend, normalises, relu},
          {epsilon}};
}

PoolAttrs PoolAttrs::from(const Attrs& attrs) {
  const std::vector<int64_t>& i = attrs.ints;
  return {{i[0], i[1]}, {i[2], i[3]}, {i[4], i[5]}};
}

Attrs PoolAttrs::attrs() const {
  return {{window.height, window.width, stride.height, stride.width, padding.height, padding.width}};
}

bool fits(ConvAlgorithm algorithm, const ConvOptions& options, const Shape& weight, DType dtype) {
  if (algorithm == ConvAlgorithm::automatic || algorithm == ConvAlgorithm::gemm) return true;
  if (dtype == DType::float64) return false;
  return algorithm == ConvAlgorithm::direct || (weight[2] == 3 && weight[3] == 3 && options.stride == 1 &&
                                                options.dilation == 1 && options.groups == 1);
}

Layout channels_last(const Shape& shape, DType dtype) {
  Layout layout = Layout::dense(shape, dtype);
  for (int axis = 2; axis < shape.rank(); ++axis) layout.strides[axis] *= std::max<int64_t>(shape[1], 1);
  layout.strides[1] = 1;
  return layout;
}

}  // namespace tachy::detail
