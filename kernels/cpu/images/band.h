#pragma once

#include <vector>

#include <tachy/kernels/cpu/images/conv.h>

namespace tachy::cpu {

/// The distance between rows of so many floats: whole cache lines, and an odd number of them, so that the
/// rows spread over all the sets of a cache.
constexpr int64_t pitch_for(int64_t floats) { return (divide_up(floats, kMostLanes) | 1) * kMostLanes; }

/// 0, stride, 2 * stride and so on, for the tables of a GatheredProduct.
std::vector<int64_t> multiples(int64_t count, int64_t stride);

/// A batch of images, from which rectangles are copied into the cache. That one pass reads memory in order,
/// puts zeros beyond the edges and applies any batch norm and ReLU, so that the arithmetic has none of it to
/// do.
struct Bands {
  /// Copies `shape` pixels, `step` apart from `corner` on. At `out` they are `pitch` apart, and their rows
  /// `row_pitch`.
  void copy(int64_t image, Size2 corner, Size2 shape, float* out, int64_t row_pitch, Size2 step = 1) const;

  const float* images;
  Size2 size;
  int64_t channels;
  ConvOperands<float>::Norm norm = std::nullopt;
  int64_t pitch = pitch_for(channels);
};

}  // namespace tachy::cpu
