#include <algorithm>

#include <tachy/kernels/cuda/axes.h>

namespace tachy::cuda {

std::vector<Axis> merged_axes(const Shape& shape, const std::vector<Shape>& strides) {
  std::vector<Axis> axes;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    axes.push_back({shape[axis], {}});
    for (const Shape& operand : strides) axes.back().strides.push_back(operand[axis]);
  }
  std::ranges::stable_sort(axes, {}, [](const Axis& axis) { return axis.strides.front(); });
  std::vector<Axis> merged;
  for (const Axis& axis : axes) {
    const auto follows = [&](int64_t inner, int64_t outer) { return inner * merged.back().size == outer; };
    if (!merged.empty() && std::ranges::equal(merged.back().strides, axis.strides, follows)) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) merged.push_back({1, std::vector<int64_t>(strides.size())});
  return merged;
}

}  // namespace tachy::cuda
