#pragma once

#include <cmath>

#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/simd/gathered.h>

// Winograd's F(4x4, 3x3) (Lavin and Gray, 2016). Tiles of x and the 3x3 kernels are transformed to points,
// where the convolution is one matrix product per point; the sums are transformed to a 4x4 tile of y. That
// takes 36 products where a direct convolution has 144, or with a stride of 2, 81.
//
// The transforms mix the pixels of a tile, so a NaN, an infinity or the rounding error of a huge value would
// reach results that do not depend on it. A pass that meets one falls back to the direct algorithm.
namespace tachy::cpu::winograd {

/// The output channels whose weights are transformed at a time: whole panels on any instruction set.
inline constexpr int64_t kOutputs = kMaxColumns;
/// The source channels whose 3x3 kernels are transposed at a time.
inline constexpr int64_t kSources = 8;

/// A matrix for each of side x side points, in panels if it is a product's right factor.
struct PointMatrices {
  static PointMatrices plain(int64_t side, int64_t rows, int64_t columns) {
    const int64_t pitch = pitch_for(columns);
    return {side, pitch, gathered_kernels().panel, pitch_for(round_up(rows, GatheredProduct::kRows) * pitch)};
  }
  static PointMatrices packed(int64_t side, int64_t rows, int64_t columns) {
    const int64_t panel = gathered_kernels().panel;
    const int64_t stride = pitch_for(rows * panel);
    return {side, panel, stride, pitch_for(stride * divide_up(columns, panel))};
  }

  int64_t size() const { return side * side * point_stride; }

  template <class T>
  Square<T> row(T* data, int64_t index) const {
    return {data + index * row_stride, side * point_stride, point_stride};
  }

  template <class T>
  PointRows<T> rows(T* data, int64_t first) const {
    return {row(data, first), row_stride, panel_stride};
  }

  int64_t side;
  int64_t row_stride;
  int64_t panel_stride;
  int64_t point_stride;
};

/// The points of a product's two factors and of its sum.
struct Points {
  int64_t left, right, sum;
};

/// The matrix products of a pass, grouped by the point that they are summed into.
inline std::vector<std::vector<Points>> products_of(ConvPass pass, const WinogradScheme& scheme) {
  const int64_t x_side = scheme.input.side;
  const int64_t y_side = scheme.output.side;
  std::vector<std::vector<Points>> products;
  for (int64_t x = 0; x < x_side * x_side; ++x) {
    const int64_t y = x / x_side % y_side * y_side + x % x_side % y_side;
    const int64_t w = std::min<int64_t>(x / x_side, 5) * 6 + std::min<int64_t>(x % x_side, 5);
    const Points points = pass == ConvPass::forward      ? Points{x, w, y}
                          : pass == ConvPass::input_grad ? Points{y, w, x}
                                                         : Points{x, y, w};
    products.resize(std::max(std::ssize(products), points.sum + 1));
    products[points.sum].push_back(points);
  }
  return products;
}

/// `count` adjacent tiles of one row, with the first one's index in its block and its position in the batch.
struct Run {
  int64_t index, image, row, column, count;
};

/// Where the tiles lie in an image: `step` pixels apart, from `origin` on.
struct Tiling {
  TileRun locate(const Run& run, Size2 size, int64_t pitch, int64_t channels) const {
    return {
        size.height, size.width, pitch,   origin.height + run.row * step, origin.width + run.column * step,
        step,        run.count,  channels};
  }

  Size2 origin;
  int64_t step;
};

/// A few points of a transformed tile that together depend on all its pixels, so only they need checking.
inline std::vector<int64_t> probe_points(int64_t side) {
  std::vector<int64_t> along{0};
  if (side != 6) along.push_back(4);
  if (side != 5) along.push_back(5);
  std::vector<int64_t> points;
  for (const int64_t row : along) {
    for (const int64_t column : along) points.push_back(row * side + column);
  }
  return points;
}

/// The transforms of a value as large as 2 to this power might overflow.
inline constexpr int kUnsafeExponent = 100;

inline bool is_safe(float value) { return std::abs(value) < std::ldexp(1.0F, kUnsafeExponent); }

class Pass : public ConvMethod<float> {
 public:
  int64_t workspace_size() const final { return std::max(own_workspace_size(), direct_->workspace_size()); }

  void run(const ConvOperands<float>& operands, float* workspace) const final {
    if (!attempt(operands, workspace)) direct_->run(operands, workspace);
  }

 protected:
  virtual int64_t own_workspace_size() const = 0;
  /// Runs the pass by Winograd's algorithm, and returns whether the result is accurate.
  virtual bool attempt(const ConvOperands<float>& operands, float* workspace) const = 0;

  Pass(const Conv& conv, int64_t images)
      : c_(conv),
        reversed_(c_.pass == ConvPass::input_grad),
        stride_(c_.options.stride.height),
        scheme_(winograd_kernels()[stride_ - 1]),
        products_(products_of(c_.pass, scheme_)) {
    Conv unpacked = conv;
    unpacked.is_packed = false;
    direct_ = direct_method(unpacked);
    const Size2 padding = c_.options.padding;
    x_ = {{-padding.height, -padding.width}, 4 * stride_};
    if (reversed_ && stride_ == 1) {
      x_.origin = 0;
      y_.origin = {padding.height - 2, padding.width - 2};
    } else if (reversed_) {  // a tile of x starts at a pixel that the middle tap reads
      x_.origin = {padding.height % 2 - 1, padding.width % 2 - 1};
      y_.origin = {(x_.origin.height + padding.height - 1) / 2, (x_.origin.width + padding.width - 1) / 2};
    }
    down_ = reversed_ ? divide_up(c_.x.height - x_.origin.height, x_.step) : divide_up(c_.y.height, 4);
    across_ = reversed_ ? divide_up(c_.x.width - x_.origin.width, x_.step) : divide_up(c_.y.width, 4);
    tiles_ = images * down_ * across_;
  }

  template <class Visit>
  void for_each_run(int64_t first, int64_t count, const Visit& visit) const {
    for (int64_t index = 0; index < count;) {
      const int64_t tile = first + index;
      const Run run{index, tile / (down_ * across_), tile / across_ % down_, tile % across_,
                    std::min(count - index, across_ - tile % across_)};
      visit(run);
      index += run.count;
    }
  }

  /// The rows of `images` under `count` tiles, to be prefetched in `steps` parts. It is empty if the tiles
  /// cover less than a row.
  Prefetcher::Range rows_of(const float* images, Size2 size, int64_t channels, const Tiling& tiling,
                            int64_t first, int64_t count, int64_t steps) const {
    if (images == nullptr || first >= tiles_ || across_ > count) return {};
    const auto start = [&](int64_t row) {
      return images + (row / down_ * size.height + std::min(row % down_ * tiling.step, size.height)) *
                          size.width * channels;
    };
    const float* begin = start(first / across_);
    const float* end = start(divide_up(std::min(first + count, tiles_), across_));
    return {begin, end - begin, steps};
  }

  /// The number of steps in which a block's products prefetch.
  int64_t prefetch_steps(int64_t rows, int64_t columns) const {
    return scheme_.input.side * scheme_.input.side * divide_up(rows, GatheredProduct::kRows) *
           divide_up(columns, kMaxColumns);
  }

  Conv c_;
  bool reversed_;
  int64_t stride_;
  const WinogradScheme& scheme_;
  std::vector<std::vector<Points>> products_;
  Tiling x_{0, 4};
  Tiling y_{0, 4};
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int64_t slots_ = num_threads();
  const GatheredKernels& kernels_ = gathered_kernels();
  std::unique_ptr<ConvMethod<float>> direct_;
};

}  // namespace tachy::cpu::winograd
