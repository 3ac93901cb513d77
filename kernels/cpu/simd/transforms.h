#pragma once

#include <array>
#include <cstdint>

// Winograd's transforms, as images/winograd.h calls them. A point is an element of a transformed tile. Points
// are read and written in whole vectors of channels.
namespace tachy::cpu {

/// A square of kernel taps or of points, each of which holds a run of channels.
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

/// Adjacent tiles in one row of an image. They may reach beyond its edges.
struct TileRun {
  int64_t height;
  int64_t width;
  /// Floats from one pixel to the next.
  int64_t pitch;
  /// The first tile's corner, and the pixels from it to the next one's.
  int64_t top;
  int64_t left;
  int64_t step;
  int64_t count;
  int64_t channels;
};

/// A batch norm as a function of one value of channel c, or none if `mean` is null. The norm, its gradient
/// and the convolutions that fuse it all use this, so that they round alike.
template <class T>
struct ChannelNorm {
  explicit operator bool() const { return mean != nullptr; }
  T centred(T x, int64_t c) const { return x - mean[c]; }
  T operator()(T x, int64_t c) const { return centred(x, c) * scale[c] + bias[c]; }
  ChannelNorm from_channel(int64_t c) const {
    return mean ? ChannelNorm{mean + c, scale + c, bias + c} : *this;
  }

  const T* mean = nullptr;
  /// weight / sqrt(variance + epsilon).
  const T* scale = nullptr;
  const T* bias = nullptr;
};

/// An image to read, through the norm and a ReLU if there is a norm. Null pixels read as zeros.
struct ImageSource {
  const float* pixels = nullptr;
  ChannelNorm<float> norm = {};
};

/// An image to write, and the fused ops, in the order in which they are applied.
struct ImageSink {
  bool has_ops() const { return bias != nullptr || addend != nullptr || norm || relu || gate != nullptr; }
  /// The same sink from channel c of the pixel at `offset` on.
  ImageSink from(int64_t offset, int64_t c) const {
    const auto moved = [](const float* data, int64_t by) { return data == nullptr ? data : data + by; };
    return {pixels + offset + c,  moved(bias, c), moved(addend, offset + c),
            norm.from_channel(c), relu,           moved(gate, offset + c)};
  }

  float* pixels;
  const float* bias = nullptr;
  const float* addend = nullptr;
  ChannelNorm<float> norm = {};
  bool relu = false;
  /// The result of the ReLU whose gradient is applied.
  const float* gate = nullptr;
};

/// Transforms tiles of pixels to `side` x `side` points.
struct TileReader {
  int64_t side;
  /// read[0] takes one source. read[1] takes two, and packs their points into pairs of bfloat16.
  void (*read[2])(const TileRun&, const ImageSource* sources, const PointRows<float>&);
};

/// Transforms `side` x `side` points, which are not in panels, to tiles of pixels.
struct TileWriter {
  int64_t side;
  void (*write)(const TileRun&, const PointRows<const float>&, const ImageSink&);
};

struct WinogradScheme {
  using Transform = void (*)(Square<const float> from, int64_t pair_offset, Square<float> to,
                             int64_t channels, int64_t panel_stride);

  /// The input's gradient uses reverse_input to read y and reverse_output to write x.
  TileReader input, output_grad, reverse_input;
  TileWriter output, reverse_output;
  /// weight[1] pairs each square, in bfloat16, with the one that lies `pair_offset` further on.
  Transform weight[2];
  Transform weight_grad;
};

/// The schemes for strides of 1 and 2.
using WinogradKernels = std::array<WinogradScheme, 2>;

const WinogradKernels& winograd_kernels();

}  // namespace tachy::cpu
