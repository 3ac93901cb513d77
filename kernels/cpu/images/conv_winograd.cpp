// The three passes of Winograd's convolution.

#include <array>

#include <tachy/kernels/cpu/images/winograd.h>

namespace tachy::cpu {
namespace {

using namespace winograd;

/// The magnitudes of some tiles' probe points, as biased float32 exponents. Zeros do not count.
struct Magnitudes {
  /// Records the largest of `count` floats, or of as many pairs of bfloat16.
  void add(const float* values, int64_t count, bool are_pairs) {
    constexpr int32_t kExponent = 0x7F800000;
    int32_t most = 0;
    for (int64_t i = 0; i < count; ++i) most = std::max(most, std::bit_cast<int32_t>(values[i]) & kExponent);
    for (int64_t i = 0; are_pairs && i < count; ++i)
      most = std::max(most, std::bit_cast<int32_t>(values[i]) << 16 & kExponent);
    add({most >> 23, most >> 23, most > 0});
  }

  void add(const Magnitudes& other) {
    largest = std::max(largest, other.largest);
    sum += other.sum;
    nonzero += other.nonzero;
  }

  /// Whether all are safe, and none is about 4,096 times their geometric mean or more.
  bool are_balanced() const { return largest < 127 + kUnsafeExponent && (largest - 12) * nonzero <= sum; }

  int64_t largest = 0;
  int64_t sum = 0;
  int64_t nonzero = 0;
};

/// The forward pass, and the input's gradient, which convolves y with the mirrored weights. A thread takes a
/// block of tiles through both transforms and the products, while they are in its cache. In bfloat16, the
/// first half of the channels is paired with the second.
class WinogradForward final : public Pass {
 public:
  explicit WinogradForward(const Conv& conv)
      : Pass(conv, conv.batch),
        in_(reversed_ ? scheme_.reverse_input : scheme_.input),
        out_(reversed_ ? scheme_.reverse_output : scheme_.output),
        sources_(reversed_ ? c_.outputs : c_.inputs),
        targets_(reversed_ ? c_.inputs : c_.outputs),
        pair_offset_(c_.uses_bf16 && sources_ % 2 == 0 ? sources_ / 2 : 0),
        blocks_(block_count()),
        block_(round_up(divide_up(tiles_, blocks_), GatheredProduct::kRows)),
        terms_(multiples(sources_ - pair_offset_, 1)),
        weights_(PointMatrices::packed(6, std::ssize(terms_), targets_)),
        inputs_(PointMatrices::plain(in_.side, block_, std::ssize(terms_))),
        sums_(PointMatrices::plain(out_.side, block_, targets_)),
        rows_(multiples(block_, inputs_.row_stride)),
        probes_(probe_points(in_.side)),
        magnitudes_(tiles_) {}

 private:
  int64_t own_workspace_size() const override { return weights_.size() + slots_ * slot_size(); }

  bool attempt(const ConvOperands<float>& operands, float* workspace) const override {
    transform_weights(operands.second, workspace);
    in_slots(slots_, blocks_, [&](int64_t slot, int64_t block) {
      run_block(operands, block, workspace, workspace + weights_.size() + slot * slot_size());
    });
    for (auto tile = magnitudes_.begin(); tile != magnitudes_.end();) {
      Magnitudes image;
      for (int64_t i = 0; i < down_ * across_; ++i) image.add(*tile++);
      if (!image.are_balanced()) return false;
    }
    return true;
  }

  /// Records the magnitudes of the transformed inputs of a run of tiles.
  void measure_inputs(const Run& run, const float* inputs, Magnitudes* of_block) const {
    with_wide_vectors([=, this] {
      for (int64_t tile = run.index; tile < run.index + run.count; ++tile) {
        Magnitudes own;
        for (const int64_t point : probes_)
          own.add(inputs + point * inputs_.point_stride + tile * inputs_.row_stride, sources_ - pair_offset_,
                  pair_offset_ != 0);
        of_block[tile] = own;
      }
    });
  }

  /// Each block reads all the weights, so those that outgrow the caches want larger blocks. The count is a
  /// multiple of the number of threads, which changes no bit.
  int64_t block_count() const {
    const int64_t max_tiles = sources_ * targets_ > 256 * 256 ? 48 : 36;
    return std::min(round_up(divide_up(tiles_, max_tiles), slots_),
                    divide_up(tiles_, GatheredProduct::kRows));
  }

  /// A block's first tile.
  int64_t start_of(int64_t block) const {
    return std::min(tiles_,
                    divide_up(tiles_, GatheredProduct::kRows) * block / blocks_ * GatheredProduct::kRows);
  }

  /// The offset of the inputs in a slot. The sums overwrite used inputs, which are still in the cache.
  int64_t inputs_start() const {
    if (reversed_ && stride_ == 2) return sums_.size();
    return sums_.point_stride +
           std::max<int64_t>(sums_.point_stride - inputs_.point_stride, 0) * (std::ssize(products_) - 1);
  }
  int64_t slot_size() const { return inputs_start() + inputs_.size(); }

  void transform_weights(const float* weights, float* data) const {
    for_each_weights(std::ssize(terms_), targets_, [&](int64_t source, int64_t first, int64_t count) {
      constexpr int64_t kTaps = 9 * kOutputs;
      alignas(64) std::array<float, 2 * kTaps> taps;
      for (int64_t half = 0; half < (pair_offset_ == 0 ? 1 : 2); ++half, source += pair_offset_) {
        if (count < kOutputs) std::fill_n(taps.data() + half * kTaps, kTaps, 0);
        for (int64_t j = 0; j < count; ++j) {
          const float* from =
              weights + 9 * (reversed_ ? source * targets_ + first + j : (first + j) * sources_ + source);
          for (int64_t tap = 0; tap < 9; ++tap)
            taps[half * kTaps + tap * kOutputs + j] = from[reversed_ ? 8 - tap : tap];
        }
      }
      scheme_.weight[pair_offset_ != 0](
          {taps.data(), 3 * kOutputs, kOutputs}, kTaps,
          weights_.row(data + first / kernels_.panel * weights_.panel_stride, source - 2 * pair_offset_),
          count, weights_.panel_stride);
    });
  }

  void run_block(const ConvOperands<float>& operands, int64_t block, const float* weights,
                 float* sums) const {
    const int64_t first = start_of(block);
    const int64_t count = start_of(block + 1) - first;
    float* inputs = sums + inputs_start();
    const Size2 size = reversed_ ? c_.y : c_.x;
    const Tiling& tiling = reversed_ ? y_ : x_;
    for_each_run(first, count, [&](const Run& run) {
      const float* image = operands.first + run.image * size.height * size.width * sources_;
      const ImageSource halves[] = {{image, operands.first_norm},
                                    {image + pair_offset_, operands.first_norm.from_channel(pair_offset_)}};
      in_.read[pair_offset_ != 0](tiling.locate(run, size, sources_, sources_ - pair_offset_), halves,
                                  inputs_.rows(inputs, run.index));
      if (!reversed_) measure_inputs(run, inputs, &magnitudes_[first]);
    });
    const auto of_result = [&](const float* images) {
      return rows_of(images, reversed_ ? c_.x : c_.y, targets_, reversed_ ? x_ : y_, first, count,
                     prefetch_steps(count, targets_));
    };
    // Prefetch the source of the block that this thread will likely take next, and the result of this one.
    Prefetcher ahead{{rows_of(operands.first, size, sources_, tiling, start_of(block + slots_), block_,
                              prefetch_steps(count, targets_)),
                      of_result(operands.addend), of_result(operands.result)}};
    for (const std::vector<Points>& of_sum : products_) {
      for (const Points& at : of_sum) {
        kernels_.multiply({count, targets_, std::ssize(terms_), inputs + at.left * inputs_.point_stride,
                           rows_.data(), terms_.data(), weights + at.right * weights_.point_stride,
                           weights_.panel_stride, sums + at.sum * sums_.point_stride, sums_.row_stride,
                           &at != of_sum.data(), pair_offset_ != 0, &ahead});
      }
    }
    for_each_run(first, count, [&](const Run& run) { finish(operands, run, sums); });
    if (reversed_) check_sums(count, sums, &magnitudes_[first]);
  }

  /// Marks the tiles that have an unsafe value, which reaches every channel of the sums at the probe points.
  /// Gradients vary too much to be checked for balance.
  void check_sums(int64_t count, const float* sums, Magnitudes* of_block) const {
    std::fill_n(of_block, count, Magnitudes());
    for (const int64_t point : probes_) {
      const float* first = sums + (point / in_.side * out_.side + point % in_.side) * sums_.point_stride;
      for (int64_t tile = 0; tile < count; ++tile) {
        if (!is_safe(first[tile * sums_.row_stride])) of_block[tile].largest = 255;
      }
    }
  }

  void finish(const ConvOperands<float>& operands, const Run& run, const float* sums) const {
    const Size2 size = reversed_ ? c_.x : c_.y;
    const int64_t start = run.image * size.height * size.width * targets_;
    out_.write((reversed_ ? x_ : y_).locate(run, size, targets_, targets_), sums_.rows(sums, run.index),
               {operands.result + start, operands.addend == nullptr ? nullptr : operands.addend + start,
                operands.norm, operands.relu});
  }

  const TileReader& in_;
  const TileWriter& out_;
  /// The channels of the source and of the result, and the distance between paired ones (0 in float32).
  int64_t sources_;
  int64_t targets_;
  int64_t pair_offset_;
  int64_t blocks_;
  /// The most tiles in a block.
  int64_t block_;
  std::vector<int64_t> terms_;
  PointMatrices weights_;
  PointMatrices inputs_;
  PointMatrices sums_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> probes_;
  /// One for each tile, written by attempt().
  mutable std::vector<Magnitudes> magnitudes_;
};

/// Blocks of tiles are transformed, and their products added to the sums of the 36 points. Where those sums
/// are small, each thread takes blocks and partial sums of its own. Else the threads share each block, and
/// then its points. In bfloat16, each image is paired with the next.
class WinogradWeightGrad final : public Pass {
 public:
  explicit WinogradWeightGrad(const Conv& conv)
      : Pass(conv, conv.uses_bf16 ? divide_up(conv.batch, 2) : conv.batch),
        sums_(PointMatrices::plain(6, c_.inputs, c_.outputs)),
        shared_(sums_.size() > 1 << 18),
        block_(std::min<int64_t>(tiles_, shared_ ? 128 / stride_ : 64)),
        parts_(sums_.size(), shared_ ? 1 : divide_up(tiles_, block_)),
        inputs_(
            PointMatrices::plain(scheme_.input.side, block_, round_up(c_.inputs, GatheredProduct::kRows))),
        gradients_(PointMatrices::packed(scheme_.output_grad.side, block_, c_.outputs)),
        rows_(multiples(round_up(c_.inputs, GatheredProduct::kRows), 1)),
        terms_(multiples(block_, inputs_.row_stride)) {
    // With a stride, the middle tap's point has 16 products, so its rows are split among several tasks.
    for (int64_t point = std::ssize(products_) - 1; point >= 0; --point) {
      const int64_t rows =
          round_up(divide_up(c_.inputs, divide_up(std::ssize(products_[point]), 4)), GatheredProduct::kRows);
      for (int64_t row = 0; row < c_.inputs; row += rows)
        tasks_.push_back({point, row, std::min(rows, c_.inputs - row)});
    }
  }

 private:
  int64_t own_workspace_size() const override {
    return sums_.size() + parts_.workspace_size() + (shared_ ? 1 : slots_) * block_size();
  }

  bool attempt(const ConvOperands<float>& operands, float* sums) const override {
    constexpr int64_t kShare = 8;
    float* blocks = sums + sums_.size() + parts_.workspace_size();
    for (int64_t first = 0; shared_ && first < tiles_; first += block_) {
      const int64_t count = std::min(block_, tiles_ - first);
      parallel_for(divide_up(count, kShare), [&](int64_t part) {
        transform_tiles(operands, first, part * kShare, std::min(kShare, count - part * kShare), blocks);
      });
      parallel_for(std::ssize(tasks_),
                   [&](int64_t i) { multiply(tasks_[i], count, blocks, sums, first > 0); });
    }
    if (!shared_) {
      parts_.run(slots_, sums, sums + sums_.size(), [&](int64_t slot, int64_t index, float* own) {
        const int64_t count = std::min(block_, tiles_ - index * block_);
        float* block = blocks + slot * block_size();
        transform_tiles(operands, index * block_, 0, count, block);
        Prefetcher ahead = next_block(operands, index * block_);
        for (const Task& task : tasks_) multiply(task, count, block, own, true, &ahead);
      });
    }
    transform_sums(sums, operands.result);
    // An unsafe value in x reaches the weights of every output, and one in y those of every input.
    bool are_safe = std::all_of(operands.result, operands.result + 9 * c_.inputs, is_safe);
    for (int64_t output = 1; output < c_.outputs; ++output) {
      const float* taps = operands.result + 9 * c_.inputs * output;
      are_safe &= std::all_of(taps, taps + 9, is_safe);
    }
    return are_safe;
  }

  /// Some rows of the matrix of sums of one point.
  struct Task {
    int64_t point, row, rows;
  };

  int64_t block_size() const { return inputs_.size() + gradients_.size(); }

  /// Prefetches the images of the block that follows the one at tile `first`.
  Prefetcher next_block(const ConvOperands<float>& operands, int64_t first) const {
    if (c_.uses_bf16) return {};
    return {{rows_of(operands.first, c_.x, c_.inputs, x_, first + block_, block_,
                     prefetch_steps(c_.inputs, c_.outputs)),
             rows_of(operands.second, c_.y, c_.outputs, y_, first + block_, block_,
                     prefetch_steps(c_.inputs, c_.outputs))}};
  }

  /// Transforms `count` tiles from number `index` of the block that starts at tile `first`.
  void transform_tiles(const ConvOperands<float>& operands, int64_t first, int64_t index, int64_t count,
                       float* block) const {
    for_each_run(first + index, count, [&](const Run& run) {
      const auto read = [&](const TileReader& reader, ImageSource all, Size2 size, int64_t channels,
                            const Tiling& tiling, const PointRows<float>& points) {
        ImageSource pair[2];
        for (int64_t i = 0, image = c_.uses_bf16 ? 2 * run.image : run.image; i < 2 && image < c_.batch;
             ++i, ++image)
          pair[i] = {all.pixels + image * size.height * size.width * channels, all.norm};
        reader.read[c_.uses_bf16](tiling.locate(run, size, channels, channels), pair, points);
      };
      read(scheme_.input, {operands.first, operands.first_norm}, c_.x, c_.inputs, x_,
           inputs_.rows(block, index + run.index));
      read(scheme_.output_grad, {operands.second}, c_.y, c_.outputs, y_,
           gradients_.rows(block + inputs_.size(), index + run.index));
    });
  }

  void multiply(const Task& task, int64_t count, const float* block, float* sums, bool accumulates,
                Prefetcher* ahead = nullptr) const {
    for (const Points& at : products_[task.point]) {
      kernels_.multiply({task.rows, c_.outputs, count, block + at.left * inputs_.point_stride + task.row,
                         rows_.data(), terms_.data(),
                         block + inputs_.size() + at.right * gradients_.point_stride, gradients_.panel_stride,
                         sums + at.sum * sums_.point_stride + task.row * sums_.row_stride, sums_.row_stride,
                         std::exchange(accumulates, true), c_.uses_bf16, ahead});
    }
  }

  void transform_sums(const float* sums, float* weights) const {
    for_each_weights(c_.inputs, c_.outputs, [&](int64_t input, int64_t first, int64_t count) {
      alignas(64) std::array<float, 9 * kOutputs> taps;
      scheme_.weight_grad(sums_.row(sums + first, input), 0, {taps.data(), 3 * kOutputs, kOutputs}, count,
                          kernels_.panel);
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
  std::vector<Task> tasks_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> winograd_method(const Conv& conv) {
  if (conv.pass == ConvPass::weight_grad) return std::make_unique<WinogradWeightGrad>(conv);
  return std::make_unique<WinogradForward>(conv);
}

}  // namespace tachy::cpu
