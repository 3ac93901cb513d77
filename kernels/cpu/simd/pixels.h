#pragma once

#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/simd/transforms.h>

// Copies between images and tiles. A tile is scratch memory that has its channels last, and room for them in
// whole vectors. Kernels that work on tiles therefore serve NCHW and channels-last images with the same bits.
namespace tachy::cpu {

/// A rectangle of pixels, with some of their channels. Either the channels or the columns have a stride of 1.
struct PixelBox {
  float* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  PixelBox part(int64_t top, int64_t left, int64_t height, int64_t width) const {
    return {at(top, left), height, width, channels, row_stride, column_stride, channel_stride};
  }

  float* data;
  int64_t rows, columns, channels;
  int64_t row_stride, column_stride;
  int64_t channel_stride = 1;
};

struct PixelKernels {
  /// Copies `image` to `tile`. With its channels last, it may be read through a batch norm and a ReLU.
  void (*read)(const PixelBox& image, const ChannelNorm<float>& norm, const PixelBox& tile);
  /// Copies `tile` to an image whose columns have a stride of 1.
  void (*write)(const PixelBox& tile, const PixelBox& image);
  void (*fill)(const PixelBox& tile, float value);
  /// Gives each pixel of `to` `runs` runs of to.channels values. Value c of run r is channel picks[c] + r of
  /// that pixel in `from`. `picks` ascends, and fills whole vectors. It reads up to a vector past a pixel.
  void (*spread)(const PixelBox& from, const int32_t* picks, int64_t runs, const PixelBox& to);
};

const PixelKernels& pixel_kernels();

}  // namespace tachy::cpu
