#pragma once

#include <array>
#include <vector>

#include <tachy/core/shape.h>

namespace tachy::cuda {

struct Axis {
  int64_t size;
  /// The stride of each operand along this axis.
  std::vector<int64_t> strides;
};

/// Coalesces the axes that are contiguous in all operands, and sorts them by the first operand's strides,
/// smallest first. The result has at least one axis.
std::vector<Axis> merged_axes(const Shape& shape, const std::vector<Shape>& strides);

/// Merged axes in fixed-size arrays, with which a kernel maps a linear index to each operand's offset.
template <size_t kOperands>
struct Walk {
  Walk() = default;
  Walk(const Shape& shape, const std::vector<Shape>& operands) : count(shape.numel()) {
    for (const Axis& axis : merged_axes(shape, operands)) {
      sizes[rank] = axis.size;
      for (size_t i = 0; i < kOperands; ++i) strides[i][rank] = axis.strides[i];
      ++rank;
    }
  }

  /// The offset of element `index` in each operand.
  constexpr std::array<int64_t, kOperands> operator[](int64_t index) const {
    std::array<int64_t, kOperands> offsets{};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t rest = axis + 1 < rank ? index / sizes[axis] : 0;
      for (size_t i = 0; i < kOperands; ++i) offsets[i] += (index - rest * sizes[axis]) * strides[i][axis];
      index = rest;
    }
    return offsets;
  }

  /// Whether each stride of `operand`, after the first `skipped` axes, is a multiple of `factor`.
  bool has_multiples(size_t operand, int64_t factor, int skipped) const {
    for (int axis = skipped; axis < rank; ++axis) {
      if (strides[operand][axis] % factor != 0) return false;
    }
    return true;
  }

  int64_t count = 0;
  int rank = 0;
  int64_t sizes[Shape::kMaxRank] = {};
  int64_t strides[kOperands][Shape::kMaxRank] = {};
};

}  // namespace tachy::cuda
