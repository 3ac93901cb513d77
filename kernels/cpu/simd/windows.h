#pragma once

#include <span>

#include <tachy/kernels/cpu/simd/pixels.h>

// Windows that slide over a tile, with one channel in each lane: pooling and depthwise convolutions.
namespace tachy::cpu {

/// One element of a window.
struct WindowTap {
  /// Floats from the window's start in the tile.
  int32_t offset;
  /// The offset of its weights. In max pooling, its position in a plane less that of the window's corner.
  int32_t key;
};

/// A window for each pixel of `result`, whose channels are last. Window (i, j) starts at starts.at(i, j).
struct WindowGrid {
  PixelBox starts;
  std::span<const WindowTap> taps;
  PixelBox result;
};

/// Where a grid lies in the planes of the larger image of a max pooling.
struct GridPosition {
  int64_t top, left;
  int64_t row_step, column_step;
  int64_t plane_width;
};

/// The ops after a convolution, in the order in which they are applied. Each may be null.
struct WindowEpilogue {
  const float* bias;
  PixelBox addend;
  ChannelNorm<float> norm;
  bool relu;
};

struct WindowKernels {
  /// Each result is its window's weighted sum, over `divisor`. The weights fill whole vectors.
  void (*sums)(const WindowGrid&, const float* weights, float divisor);
  /// The weights' gradient: adds each tap times its window's result, which is a tile, to that tap's `sums`.
  void (*products)(const WindowGrid&, float* sums);
  /// The greatest of each window, and its position in the plane. The first of equals wins, or the last NaN.
  void (*maxima)(const WindowGrid&, const GridPosition& corners, const PixelBox& positions);
  /// The gradient of maxima: sums the taps whose position, `distance` floats after them, is the result's own.
  void (*route)(const WindowGrid&, const GridPosition& results, int64_t distance);
  void (*finish)(const PixelBox& result, const WindowEpilogue&);
  /// 2x2 average pooling of dense planes and its gradient, with the bits of `sums`. They do too little to pay
  /// for a transposition. The sizes are those of the smaller image.
  void (*halve)(const float* large, int64_t rows, int64_t width, float* small);
  void (*halve_grad)(const float* small, int64_t rows, int64_t width, float* large);
};

const WindowKernels& window_kernels();

}  // namespace tachy::cpu
