// Winograd's F(4x4, 3x3) (Lavin and Gray, 2016). Each 6x6 tile of x and each 3x3 kernel is transformed to 36
// points, where the convolution is one matrix product per point; the products are transformed to a 4x4 tile
// of y.

#include <array>

#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/simd/simd.h>

namespace tachy::cpu {
namespace {

constexpr int64_t kPoints = 36;

template <class T>
using Places = std::array<T*, kPoints>;

/// A matrix for each point, in panels if it is a product's right factor.
struct PointMatrices {
  /// Rows one after another.
  static PointMatrices plain(int64_t rows, int64_t columns) {
    const int64_t pitch = divide_up(columns, kMostLanes) * kMostLanes;
    return {pitch, simd().gemm->panel, rows * pitch + kMostLanes};
  }
  static PointMatrices packed(int64_t rows, int64_t columns) {
    const int64_t panel = simd().gemm->panel;
    return {panel, rows * panel,
            divide_up(rows * panel * divide_up(columns, panel), kMostLanes) * kMostLanes + kMostLanes};
  }

  int64_t size() const { return kPoints * point_stride; }

  template <class T>
  Places<T> row(T* data, int64_t index) const {
    Places<T> places;
    for (int64_t point = 0; point < kPoints; ++point)
      places[point] = data + point * point_stride + index * row_stride;
    return places;
  }

  int64_t row_stride;
  int64_t panel_stride;
  /// A cache line more than it need be, or the 36 would meet in one set of the cache.
  int64_t point_stride;
};

/// The images of a batch, cut into tiles that start every 4 pixels.
struct Tiling {
  struct Tile {
    int64_t image, row, column;
  };

  explicit Tiling(Size2 covered) : down(divide_up(covered.height, 4)), across(divide_up(covered.width, 4)) {}

  Tile operator[](int64_t index) const {
    return {index / (down * across), index / across % down * 4, index % across * 4};
  }

  int64_t down;
  int64_t across;
};

/// The pixels of a square in a batch of images; `outside` stands in for those beyond an edge.
template <class T>
Places<T> square_of(T* images, Size2 size, int64_t channels, Tiling::Tile corner, int64_t side, T* outside) {
  Places<T> places{};
  for (int64_t i = 0; i < side; ++i) {
    for (int64_t j = 0; j < side; ++j) {
      const int64_t row = corner.row + i;
      const int64_t column = corner.column + j;
      const bool inside = row >= 0 && row < size.height && column >= 0 && column < size.width;
      places[i * side + j] =
          inside ? images + ((corner.image * size.height + row) * size.width + column) * channels : outside;
    }
  }
  return places;
}

class Winograd : public ConvMethod<float> {
 protected:
  explicit Winograd(const Conv& conv)
      : c_(conv),
        tiling_(c_.y),
        tiles_(c_.batch * tiling_.down * tiling_.across),
        zeros_(std::max(c_.inputs, c_.outputs)) {}

  void transform_input(const float* x, int64_t tile, const PointMatrices& matrices, float* data,
                       int64_t row) const {
    Tiling::Tile corner = tiling_[tile];
    corner.row -= c_.options.padding.height;
    corner.column -= c_.options.padding.width;
    transforms_.input(square_of(x, c_.x, c_.inputs, corner, 6, zeros_.data()).data(),
                      matrices.row(data, row).data(), c_.inputs, gemm_.panel, matrices.panel_stride);
  }

  /// The nine rows of the weights that belong to one input, mirrored if need be.
  template <class T>
  Places<T> taps_of(T* weights, int64_t input, bool mirrored) const {
    Places<T> places{};
    for (int64_t tap = 0; tap < 9; ++tap)
      places[mirrored ? 8 - tap : tap] = weights + (tap * c_.inputs + input) * c_.outputs;
    return places;
  }

  int64_t padded_outputs() const { return divide_up(c_.outputs, gemm_.lanes) * gemm_.lanes; }

  Conv c_;
  Tiling tiling_;
  int64_t tiles_;
  std::vector<float> zeros_;
  const GemmKernels& gemm_ = *simd().gemm;
  const WinogradKernels& transforms_ = *simd().winograd;
};

/// A thread takes a block of tiles through both transforms and the products, while they are in its cache.
class Forward final : public Winograd {
 public:
  explicit Forward(const Conv& conv)
      : Winograd(conv),
        block_(std::min<int64_t>(tiles_, c_.inputs + c_.outputs <= 128 ? 24 : 48)),
        weights_(PointMatrices::packed(c_.inputs, c_.outputs)),
        inputs_(PointMatrices::plain(block_, c_.inputs)),
        products_(PointMatrices::plain(block_, c_.outputs)) {}

  int64_t workspace_size() const override { return weights_.size() + slots_ * slot_size(); }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    parallel_ranges(c_.inputs, 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        transforms_.weight(taps_of(operands.second, i, c_.pass == ConvPass::input_grad).data(),
                           weights_.row(workspace, i).data(), c_.outputs, gemm_.panel, weights_.panel_stride);
      }
    });
    in_slots(slots_, divide_up(tiles_, block_), [&](int64_t slot, int64_t block) {
      run_block(operands, block * block_, std::min(block_, tiles_ - block * block_), workspace,
                workspace + weights_.size() + slot * slot_size());
    });
  }

 private:
  /// The last part takes the pixels that fall beyond an edge.
  int64_t slot_size() const { return inputs_.size() + products_.size() + products_.row_stride; }

  void run_block(const ConvOperands<float>& operands, int64_t first, int64_t count, const float* weights,
                 float* inputs) const {
    float* products = inputs + inputs_.size();
    for (int64_t i = 0; i < count; ++i) transform_input(operands.first, first + i, inputs_, inputs, i);
    for (int64_t point = 0; point < kPoints; ++point) {
      gemm_.packed_tiles({count,
                          padded_outputs(),
                          c_.inputs,
                          {inputs + point * inputs_.point_stride, inputs_.row_stride, 1},
                          {weights + point * weights_.point_stride, 0, weights_.panel_stride},
                          products + point * products_.point_stride,
                          products_.row_stride});
    }
    for (int64_t i = 0; i < count; ++i) {
      const Tiling::Tile tile = tiling_[first + i];
      transforms_.output(
          products_.row<const float>(products, i).data(),
          square_of(operands.result, c_.y, c_.outputs, tile, 4, products + products_.size()).data(),
          c_.outputs, gemm_.panel, gemm_.panel);
      for (int64_t row = tile.row; c_.pass == ConvPass::forward && row < std::min(tile.row + 4, c_.y.height);
           ++row) {
        operands.finish((tile.image * c_.y.height + row) * c_.y.width + tile.column,
                        std::min<int64_t>(4, c_.y.width - tile.column));
      }
    }
  }

  int64_t slots_ = num_threads();
  int64_t block_;
  PointMatrices weights_;
  PointMatrices inputs_;
  PointMatrices products_;
};

/// The threads share a block of tiles: first its transforms, then its 36 products. Each product adds its
/// terms in the order of the tiles, so there are no partial sums to keep.
class WeightGrad final : public Winograd {
 public:
  explicit WeightGrad(const Conv& conv)
      : Winograd(conv),
        block_(std::min<int64_t>(tiles_, 128)),
        sums_(PointMatrices::plain(c_.inputs, c_.outputs)),
        inputs_(PointMatrices::plain(block_, c_.inputs)),
        gradients_(PointMatrices::packed(block_, c_.outputs)) {}

  int64_t workspace_size() const override { return sums_.size() + inputs_.size() + gradients_.size(); }

  void run(const ConvOperands<float>& operands, float* sums) const override {
    float* inputs = sums + sums_.size();
    float* gradients = inputs + inputs_.size();
    for (int64_t first = 0; first < tiles_; first += block_) {
      const int64_t count = std::min(block_, tiles_ - first);
      parallel_ranges(count, 8, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          transform_input(operands.first, first + i, inputs_, inputs, i);
          transforms_.output_grad(
              square_of(operands.second, c_.y, c_.outputs, tiling_[first + i], 4, zeros_.data()).data(),
              gradients_.row(gradients, i).data(), c_.outputs, gemm_.panel, gradients_.panel_stride);
        }
      });
      parallel_for(kPoints, [&](int64_t point) {
        gemm_.packed_tiles({c_.inputs,
                            padded_outputs(),
                            count,
                            {inputs + point * inputs_.point_stride, 1, inputs_.row_stride},
                            {gradients + point * gradients_.point_stride, 0, gradients_.panel_stride},
                            sums + point * sums_.point_stride,
                            sums_.row_stride,
                            first > 0});
      });
    }
    parallel_ranges(c_.inputs, 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        transforms_.weight_grad(sums_.row<const float>(sums, i).data(),
                                taps_of(operands.result, i, false).data(), c_.outputs, gemm_.panel,
                                gemm_.panel);
      }
    });
  }

 private:
  int64_t block_;
  PointMatrices sums_;
  PointMatrices inputs_;
  PointMatrices gradients_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> winograd_method(const Conv& conv) {
  if (conv.pass == ConvPass::weight_grad) return std::make_unique<WeightGrad>(conv);
  if (conv.pass == ConvPass::forward) return std::make_unique<Forward>(conv);
  // The input's gradient is a convolution of y with the mirrored weights.
  Conv reverse = conv;
  std::swap(reverse.x, reverse.y);
  std::swap(reverse.inputs, reverse.outputs);
  reverse.options.padding = {2 - conv.options.padding.height, 2 - conv.options.padding.width};
  return std::make_unique<Forward>(reverse);
}

}  // namespace tachy::cpu
