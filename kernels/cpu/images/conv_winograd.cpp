// Winograd's F(4x4, 3x3) (Lavin and Gray, 2016). Each 6x6 tile of x and each 3x3 kernel is transformed to 36
// points, where the convolution is one matrix product per point; the products are transformed to a 4x4 tile
// of y.

#include <array>

#include <tachy/kernels/cpu/images/band.h>

namespace tachy::cpu {
namespace {

constexpr int64_t kPoints = 36;
/// The most tiles in one band.
constexpr int64_t kRun = 8;
/// The outputs whose weights are transformed at a time: whole panels on every instruction set.
constexpr int64_t kOutputs = 64;

/// A matrix for each point, in panels if it is a product's right factor.
struct PointMatrices {
  static PointMatrices plain(int64_t rows, int64_t columns) {
    const int64_t pitch = pitch_for(columns);
    return {pitch, simd().gathered->panel, pitch_for(round_up(rows, GatheredProduct::kRows) * pitch)};
  }
  static PointMatrices packed(int64_t rows, int64_t columns) {
    const int64_t panel = simd().gathered->panel;
    const int64_t stride = pitch_for(rows * panel);
    return {panel, stride, pitch_for(stride * divide_up(columns, panel))};
  }

  int64_t size() const { return kPoints * point_stride; }

  template <class T>
  Square<T> row(T* data, int64_t index) const {
    return {data + index * row_stride, 6 * point_stride, point_stride};
  }

  int64_t row_stride;
  int64_t panel_stride;
  int64_t point_stride;
};

/// Tiles side by side: the first one's place in its block and in the batch, and their number.
struct Run {
  int64_t index, image, row, column, count;
};

class Winograd : public ConvMethod<float> {
 protected:
  explicit Winograd(const Conv& conv)
      : c_(conv),
        down_(divide_up(c_.y.height, 4)),
        across_(divide_up(c_.y.width, 4)),
        tiles_(c_.batch * down_ * across_),
        band_size_(6 * (4 * std::min(kRun, across_) + 2) * pitch_for(std::max(c_.inputs, c_.outputs))) {}

  template <class Visit>
  void for_each_run(int64_t first, int64_t count, const Visit& visit) const {
    for (int64_t index = 0; index < count;) {
      const int64_t tile = first + index;
      const Run run{index, tile / (down_ * across_), tile / across_ % down_ * 4, tile % across_ * 4,
                    std::min({kRun, count - index, across_ - tile % across_})};
      visit(run);
      index += run.count;
    }
  }

  /// Transforms the squares of `side` that start at `shift` from each tile of the run, into rows of
  /// `matrices`.
  static void transform_run(const Bands& bands, const Run& run, Size2 shift, int64_t side,
                            WinogradKernels::Transform transform, const PointMatrices& matrices, float* data,
                            float* band) {
    const Size2 shape{side, 4 * (run.count - 1) + side};
    const int64_t row_pitch = shape.width * bands.pitch;
    bands.copy(run.image, {run.row + shift.height, run.column + shift.width}, shape, band, row_pitch);
    for (int64_t i = 0; i < run.count; ++i) {
      transform({band + 4 * i * bands.pitch, row_pitch, bands.pitch}, matrices.row(data, run.index + i),
                bands.channels, matrices.panel_stride);
    }
  }

  void transform_inputs(const ConvOperands<float>& operands, const Run& run, const PointMatrices& matrices,
                        float* data, float* band) const {
    transform_run({operands.first, c_.x, c_.inputs, operands.first_norm}, run,
                  {-c_.options.padding.height, -c_.options.padding.width}, 6, transforms_.input, matrices,
                  data, band);
  }

  /// Calls `task(input, first output, outputs)` for all the weights, on the threads.
  template <class Task>
  void for_each_weights(const Task& task) const {
    parallel_ranges(c_.inputs, 16, [&](int64_t begin, int64_t end) {
      for (int64_t first = 0; first < c_.outputs; first += kOutputs) {
        for (int64_t i = begin; i < end; ++i) task(i, first, std::min(kOutputs, c_.outputs - first));
      }
    });
  }

  Conv c_;
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int64_t band_size_;
  int64_t slots_ = num_threads();
  const GatheredKernels& products_ = *simd().gathered;
  const WinogradKernels& transforms_ = *simd().winograd;
};

/// A thread takes a block of tiles through both transforms and the products, while they are in its cache.
class Forward final : public Winograd {
 public:
  explicit Forward(const Conv& conv)
      : Winograd(conv),
        block_(block_size()),
        weights_(PointMatrices::packed(c_.inputs, c_.outputs)),
        inputs_(PointMatrices::plain(block_, c_.inputs)),
        sums_(PointMatrices::plain(block_, c_.outputs)),
        rows_(multiples(block_, inputs_.row_stride)),
        terms_(multiples(c_.inputs, 1)) {}

  int64_t workspace_size() const override { return weights_.size() + slots_ * slot_size(); }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    transform_weights(operands.second, workspace);
    in_slots(slots_, divide_up(tiles_, block_), [&](int64_t slot, int64_t block) {
      run_block(operands, block * block_, std::min(block_, tiles_ - block * block_), workspace,
                workspace + weights_.size() + slot * slot_size());
    });
  }

 private:
  /// More channels mean more weights to read for each block. The threads get equal shares, which changes no
  /// bit.
  int64_t block_size() const {
    const int64_t channels = c_.inputs + c_.outputs;
    const int64_t most = channels <= 128 ? 24 : 48;
    return round_up(divide_up(tiles_, round_up(divide_up(tiles_, most), slots_)), GatheredProduct::kRows);
  }

  int64_t slot_size() const { return inputs_.size() + sums_.size() + band_size_; }

  // For the input's gradient they are mirrored, and their inputs and outputs change places.
  void transform_weights(const float* weights, float* data) const {
    const bool reversed = c_.pass == ConvPass::input_grad;
    for_each_weights([&](int64_t input, int64_t first, int64_t count) {
      alignas(64) std::array<float, 9 * kOutputs> taps{};
      for (int64_t j = 0; j < count; ++j) {
        const float* from =
            weights + 9 * (reversed ? input * c_.outputs + first + j : (first + j) * c_.inputs + input);
        for (int64_t tap = 0; tap < 9; ++tap) taps[tap * kOutputs + j] = from[reversed ? 8 - tap : tap];
      }
      transforms_.weight({taps.data(), 3 * kOutputs, kOutputs},
                         weights_.row(data + first / products_.panel * weights_.panel_stride, input), count,
                         weights_.panel_stride);
    });
  }

  void run_block(const ConvOperands<float>& operands, int64_t first, int64_t count, const float* weights,
                 float* inputs) const {
    float* sums = inputs + inputs_.size();
    float* band = sums + sums_.size();
    for_each_run(first, count,
                 [&](const Run& run) { transform_inputs(operands, run, inputs_, inputs, band); });
    for (int64_t point = 0; point < kPoints; ++point) {
      products_.multiply({count, c_.outputs, c_.inputs, inputs + point * inputs_.point_stride, rows_.data(),
                          terms_.data(), weights + point * weights_.point_stride, weights_.panel_stride,
                          sums + point * sums_.point_stride, sums_.row_stride});
    }
    const int64_t pitch = sums_.row_stride;
    for_each_run(first, count, [&](const Run& run) {
      const int64_t row_pitch = (4 * run.count + 1) * pitch;
      for (int64_t i = 0; i < run.count; ++i) {
        transforms_.output(sums_.row<const float>(sums, run.index + i),
                           {band + 4 * i * pitch, row_pitch, pitch}, c_.outputs, products_.panel);
      }
      for (int64_t i = 0; i < std::min<int64_t>(4, c_.y.height - run.row); ++i) {
        operands.finish(band + i * row_pitch, pitch,
                        (run.image * c_.y.height + run.row + i) * c_.y.width + run.column,
                        std::min(4 * run.count, c_.y.width - run.column));
      }
    });
  }

  int64_t block_;
  PointMatrices weights_;
  PointMatrices inputs_;
  PointMatrices sums_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> terms_;
};

/// Blocks of tiles are transformed, and their products added to the sums of the 36 points. Where those sums
/// are small, each thread takes blocks and partial sums of its own. Else the threads share each block, and
/// then its points.
class WeightGrad final : public Winograd {
 public:
  explicit WeightGrad(const Conv& conv)
      : Winograd(conv),
        sums_(PointMatrices::plain(c_.inputs, c_.outputs)),
        shared_(sums_.size() > 1 << 18),
        block_(std::min<int64_t>(tiles_, shared_ ? 128 : 64)),
        parts_(sums_.size(), shared_ ? 1 : divide_up(tiles_, block_)),
        inputs_(PointMatrices::plain(block_, round_up(c_.inputs, GatheredProduct::kRows))),
        gradients_(PointMatrices::packed(block_, c_.outputs)),
        rows_(multiples(round_up(c_.inputs, GatheredProduct::kRows), 1)),
        terms_(multiples(block_, inputs_.row_stride)) {}

  int64_t workspace_size() const override {
    return sums_.size() + parts_.workspace_size() + slots_ * band_size_ +
           (shared_ ? 1 : slots_) * block_size();
  }

  void run(const ConvOperands<float>& operands, float* sums) const override {
    float* bands = sums + sums_.size() + parts_.workspace_size();
    float* blocks = bands + slots_ * band_size_;
    for (int64_t first = 0; shared_ && first < tiles_; first += block_) {
      const int64_t count = std::min(block_, tiles_ - first);
      in_slots(slots_, divide_up(count, kRun), [&](int64_t slot, int64_t part) {
        transform_tiles(operands, first, part * kRun, std::min(kRun, count - part * kRun), blocks,
                        bands + slot * band_size_);
      });
      parallel_for(kPoints, [&](int64_t point) { multiply(point, count, blocks, sums, first > 0); });
    }
    if (!shared_) {
      parts_.run(slots_, sums, sums + sums_.size(), [&](int64_t slot, int64_t index, float* own) {
        const int64_t count = std::min(block_, tiles_ - index * block_);
        float* block = blocks + slot * block_size();
        transform_tiles(operands, index * block_, 0, count, block, bands + slot * band_size_);
        for (int64_t point = 0; point < kPoints; ++point) multiply(point, count, block, own, true);
      });
    }
    transform_sums(sums, operands.result);
  }

 private:
  int64_t block_size() const { return inputs_.size() + gradients_.size(); }

  /// `count` tiles from number `index` of the block that starts at tile `first`.
  void transform_tiles(const ConvOperands<float>& operands, int64_t first, int64_t index, int64_t count,
                       float* block, float* band) const {
    for_each_run(first + index, count, [&](Run run) {
      run.index += index;
      transform_inputs(operands, run, inputs_, block, band);
      transform_run({operands.second, c_.y, c_.outputs}, run, 0, 4, transforms_.output_grad, gradients_,
                    block + inputs_.size(), band);
    });
  }

  void multiply(int64_t point, int64_t count, const float* block, float* sums, bool accumulates) const {
    products_.multiply({c_.inputs, c_.outputs, count, block + point * inputs_.point_stride, rows_.data(),
                        terms_.data(), block + inputs_.size() + point * gradients_.point_stride,
                        gradients_.panel_stride, sums + point * sums_.point_stride, sums_.row_stride,
                        accumulates});
  }

  void transform_sums(const float* sums, float* weights) const {
    for_each_weights([&](int64_t input, int64_t first, int64_t count) {
      alignas(64) std::array<float, 9 * kOutputs> taps;
      transforms_.weight_grad(sums_.row(sums + first, input), {taps.data(), 3 * kOutputs, kOutputs}, count,
                              products_.panel);
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t tap = 0; tap < 9; ++tap)
          weights[9 * ((first + j) * c_.inputs + input) + tap] = taps[tap * kOutputs + j];
      }
    });
  }

  PointMatrices sums_;
  bool shared_;
  int64_t block_;
  PartialSums parts_;
  PointMatrices inputs_;
  PointMatrices gradients_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> terms_;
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
