#pragma once

#include <cstdint>

// Winograd's transforms, as images/winograd.h calls them. Points are read and written in whole vectors of
// channels.
namespace tachy::cpu {

/// Where the channels of each tap or point of a square lie.
template <class T>
struct Square {
  Square moved(int64_t offset) const { return {data + offset, row_stride, column_stride}; }

  T* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// The points of some tiles. Each panel of channels starts `panel_stride` after the one before.
template <class T>
struct PointRows {
  Square<T> first;
  int64_t tile_stride;
  int64_t panel_stride;
};

/// Tiles side by side in an image. They may reach beyond its edges.
struct TileRun {
  int64_t height;
  int64_t width;
  /// Between pixels.
  int64_t pitch;
  /// The first tile's corner, and the pixels from it to the next one's.
  int64_t top;
  int64_t left;
  int64_t step;
  int64_t count;
  int64_t channels;
};

/// A batch norm, unless `mean` is null.
struct ChannelNorm {
  const float* mean = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;
};

/// Null stands for an image of zeros. A ReLU follows any norm.
struct ImageSource {
  const float* pixels = nullptr;
  ChannelNorm norm = {};
};

/// With the ops that come before a pixel is stored, in their order.
struct ImageSink {
  float* pixels;
  const float* addend;
  ChannelNorm norm;
  bool relu;
};

/// From pixels to `side` x `side` points.
struct TileReader {
  int64_t side;
  /// Of one source; and of two, to pairs of bfloat16.
  void (*read[2])(const TileRun&, const ImageSource* sources, const PointRows<float>&);
};

/// From `side` x `side` points, which are not in panels, to pixels.
struct TileWriter {
  int64_t side;
  void (*write)(const TileRun&, const PointRows<const float>&, const ImageSink&);
};

struct WinogradScheme {
  using Transform = void (*)(Square<const float> from, int64_t twin, Square<float> to, int64_t channels,
                             int64_t panel_stride);

  /// The reverse ones are for the input's gradient: from y, and to x.
  TileReader input, output_grad, reverse_input;
  TileWriter output, reverse_output;
  /// The second pairs each square with the one that lies `twin` further on, in bfloat16.
  Transform weight[2];
  Transform weight_grad;
};

struct WinogradKernels {
  /// Of 1 and 2.
  WinogradScheme by_stride[2];
};

}  // namespace tachy::cpu
