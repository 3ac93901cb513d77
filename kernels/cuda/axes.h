#pragma once

#include <array>
#include <vector>

#include <tachy/core/shape.h>

namespace tachy::cuda {

struct Axis {
  int64_t size;
  /// One for each operand.
  std::vector<int64_t> strides;
};

/// The fewest axes that walk the same elements: at least one, and the one of the first operand's least stride
/// first.
std::vector<Axis> merged_axes(const Shape& shape, const std::vector<Shape>& strides);

/// Such axes in a form that a kernel can take.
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

  /// Where element `index` of the walk lies in each operand.
  constexpr std::array<int64_t, kOperands> operator[](int64_t index) const {
    std::array<int64_t, kOperands> offsets{};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t rest = axis + 1 < rank ? index / sizes[axis] : 0;
      for (size_t i = 0; i < kOperands; ++i) offsets[i] += (index - rest * sizes[axis]) * strides[i][axis];
      index = rest;
    }
    return offsets;
  }

  /// Whether, but for the first `skipped` axes, each stride of an operand is a multiple of `factor`.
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
