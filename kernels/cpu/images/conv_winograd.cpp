// The forward pass and the input's gradient of Winograd's convolution.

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

/// The input's gradient convolves y with the mirrored weights. In bfloat16, the first half of the channels is
/// paired with the second.
///
/// A thread takes a block of tiles through both transforms and the products, while they are in its cache. But
/// a wide layer has more weights than pixels. Its threads share all the transformed tiles, and each takes
/// kOutputs channels of the result, whose weights it transforms into its cache a chunk at a time.
class WinogradForward final : public Pass {
 public:
  explicit WinogradForward(const Conv& conv)
      : Pass(conv, conv.batch),
        in_(reversed_ ? scheme_.reverse_input : scheme_.input),
        out_(reversed_ ? scheme_.reverse_output : scheme_.output),
        sources_(reversed_ ? c_.outputs : c_.inputs),
        targets_(reversed_ ? c_.inputs : c_.outputs),
        pair_offset_(c_.uses_bf16 && sources_ % 2 == 0 ? sources_ / 2 : 0),
        depth_(sources_ - pair_offset_),
        is_wide_(targets_ >= 2 * kOutputs && tiles_ <= std::min<int64_t>(targets_ / 2, 128)),
        blocks_(is_wide_ ? 1 : block_count()),
        block_(round_up(divide_up(tiles_, blocks_), GatheredProduct::kRows)),
        share_(is_wide_ ? kOutputs : targets_),
        terms_(multiples(is_wide_ ? std::min<int64_t>(depth_, 128) : depth_, 1)),
        weights_(PointMatrices::packed(6, std::ssize(terms_), share_)),
        inputs_(PointMatrices::plain(in_.side, block_, depth_)),
        sums_(PointMatrices::plain(out_.side, block_, share_)),
        rows_(multiples(block_, inputs_.row_stride)),
        places_(multiples(block_, sums_.row_stride)),
        probes_(probe_points(in_.side)),
        magnitudes_(tiles_) {}

  // Transforming a wide layer's weights is faster than reading four times as many from memory.
  int64_t packed_size() const override {
    return is_wide_ && sources_ * targets_ > 256 * 256 ? 0 : shares() * chunks() * weights_.size();
  }

  std::vector<int64_t> packed_order() const override {
    return {stride_, depth_, share_, chunks(), kernels_.panel};
  }

  void pack(const float* weights, float* packed) const override {
    const int64_t chunk = std::ssize(terms_);
    parallel_ranges(depth_, 2 * kSources, [&](int64_t begin, int64_t end) {
      for (int64_t first = 0; first < targets_; first += kOutputs) {
        float* part = packed + (first / share_ * chunks() + begin / chunk) * weights_.size();
        transform_weights(weights, begin, end, first,
                          part + first % share_ / kernels_.panel * weights_.panel_stride +
                              begin % chunk * weights_.row_stride);
      }
    });
  }

 private:
  int64_t shares() const { return divide_up(targets_, share_); }
  int64_t chunks() const { return divide_up(depth_, std::ssize(terms_)); }
  int64_t own_weights_size() const { return c_.is_packed ? 0 : weights_.size(); }

  int64_t own_workspace_size() const override {
    if (is_wide_) return inputs_.size() + std::min(slots_, shares()) * (sums_.size() + own_weights_size());
    return own_weights_size() + slots_ * slot_size();
  }

  bool attempt(const ConvOperands<float>& operands, float* workspace) const override {
    if (is_wide_) {
      const int64_t grain = std::min<int64_t>(divide_up(tiles_, 4), 8);
      parallel_ranges(tiles_, grain, [&](int64_t begin, int64_t end) {
        read_inputs(operands, begin, end - begin, workspace + begin * inputs_.row_stride);
      });
      in_slots(slots_, shares(), [&](int64_t slot, int64_t share) {
        run_share(operands, share, workspace,
                  workspace + inputs_.size() + slot * (sums_.size() + own_weights_size()));
      });
    } else {
      if (!c_.is_packed) pack(operands.second, workspace);
      in_slots(slots_, blocks_, [&](int64_t slot, int64_t block) {
        run_block(operands, block, c_.is_packed ? operands.packed : workspace,
                  workspace + own_weights_size() + slot * slot_size());
      });
    }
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
          own.add(inputs + point * inputs_.point_stride + tile * inputs_.row_stride, depth_,
                  pair_offset_ != 0);
        of_block[tile] = own;
      }
    });
  }

  /// Each block reads all the weights, so those that outgrow the caches want larger blocks. The count is a
  /// multiple of the number of threads, which changes no bit.
  int64_t block_count() const {
    const int64_t max_tiles = sources_ * targets_ > 256 * 256 ? 48 : simd_lanes() < kMaxLanes ? 24 : 36;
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

  /// Transforms the weights from the sources between `begin` and `end` to kOutputs targets from `first` on.
  void transform_weights(const float* weights, int64_t begin, int64_t end, int64_t first, float* rows) const {
    constexpr int64_t kTaps = 9 * kOutputs;
    const int64_t count = std::min(kOutputs, targets_ - first);
    const int64_t halves = pair_offset_ == 0 ? 1 : 2;
    const int64_t step = kSources / halves;
    alignas(64) std::array<float, kSources * kTaps> taps;
    if (count < kOutputs) taps.fill(0);
    for (int64_t source = begin; source < end; source += step) {
      const int64_t run = std::min(step, end - source);
      for (int64_t half = 0; half < halves; ++half) {
        const int64_t at = source + half * pair_offset_;
        float* to = &taps[half * step * kTaps];
        if (!reversed_)
          kernels_.transpose(weights + 9 * (first * sources_ + at), 9 * sources_, count, 9 * run, to,
                             kOutputs);
        for (int64_t i = 0; reversed_ && i < run; ++i)
          kernels_.transpose(weights + 9 * ((at + i) * targets_ + first), 9, count, 9, to + i * kTaps,
                             kOutputs);
      }
      for (int64_t i = 0; i < run; ++i) {
        prefetch_weights(weights, source + step, i, step, first, count);
        const float* kernel = &taps[i * kTaps];
        scheme_.weight[halves - 1](
            reversed_ ? Square<const float>{kernel + 8 * kOutputs, -3 * kOutputs, -kOutputs}
                      : Square<const float>{kernel, 3 * kOutputs, kOutputs},
            step * kTaps, weights_.row(rows, source + i - begin), count, weights_.panel_stride);
      }
    }
  }

  /// Prefetches part i of the weights of `parts` sources from `source` on, and `count` targets.
  void prefetch_weights(const float* weights, int64_t source, int64_t i, int64_t parts, int64_t first,
                        int64_t count) const {
    if (source + parts > sources_) return;
    const auto fetch = [](const float* from, int64_t size) {
      for (int64_t at = 0; at < size; at += kMaxLanes) __builtin_prefetch(from + at, 0, 2);
    };
    if (reversed_) return fetch(weights + 9 * ((source + i) * targets_ + first), 9 * count);
    for (int64_t target = first + i; target < first + count; target += parts)
      fetch(weights + 9 * (target * sources_ + source), 9 * parts);
  }

  void read_inputs(const ConvOperands<float>& operands, int64_t first, int64_t count, float* inputs) const {
    const Size2 size = reversed_ ? c_.y : c_.x;
    for_each_run(first, count, [&](const Run& run) {
      const float* image = operands.first + run.image * size.height * size.width * sources_;
      const ImageSource halves[] = {{image, operands.first_norm},
                                    {image + pair_offset_, operands.first_norm.from_channel(pair_offset_)}};
      in_.read[pair_offset_ != 0]((reversed_ ? y_ : x_).locate(run, size, sources_, depth_), halves,
                                  inputs_.rows(inputs, run.index));
      if (!reversed_) measure_inputs(run, inputs, &magnitudes_[first]);
    });
  }

  /// Runs `product`, whose operands are those of the first point, at all the points.
  void multiply(const GatheredProduct& product) const {
    GatheredProduct p = product;
    for (const std::vector<Points>& of_sum : products_) {
      for (const Points& at : of_sum) {
        p.a = product.a + at.left * inputs_.point_stride;
        p.b = product.b + at.right * weights_.point_stride;
        p.c.pixels = product.c.pixels + at.sum * sums_.point_stride;
        p.accumulates = product.accumulates || &at != of_sum.data();
        kernels_.multiply(p);
      }
    }
  }

  GatheredProduct product_of(int64_t tiles, int64_t columns, const float* inputs, const float* weights,
                             float* sums) const {
    return {.m = tiles,
            .n = columns,
            .k = std::ssize(terms_),
            .a = inputs,
            .rows = rows_.data(),
            .terms = terms_.data(),
            .b = weights,
            .b_panel = weights_.panel_stride,
            .b_stride = weights_.row_stride,
            .c = {sums},
            .places = places_.data(),
            .pairs = pair_offset_ != 0,
            .streams_b = c_.is_packed || (!is_wide_ && weights_.size() > 1 << 16)};
  }

  void run_share(const ConvOperands<float>& operands, int64_t share, const float* inputs, float* sums) const {
    const int64_t first = share * share_;
    const int64_t columns = std::min(share_, targets_ - first);
    float* own = sums + sums_.size();
    for (int64_t chunk = 0; chunk < chunks(); ++chunk) {
      const int64_t begin = chunk * std::ssize(terms_);
      const int64_t end = std::min(begin + std::ssize(terms_), depth_);
      if (!c_.is_packed) transform_weights(operands.second, begin, end, first, own);
      const float* weights =
          c_.is_packed ? operands.packed + (share * chunks() + chunk) * weights_.size() : own;
      GatheredProduct product = product_of(tiles_, columns, inputs + begin, weights, sums);
      product.k = end - begin;
      product.accumulates = chunk > 0;
      multiply(product);
    }
    write_results(operands, 0, tiles_, first, columns, sums);
  }

  void run_block(const ConvOperands<float>& operands, int64_t block, const float* weights,
                 float* sums) const {
    const int64_t first = start_of(block);
    const int64_t count = start_of(block + 1) - first;
    float* inputs = sums + inputs_start();
    read_inputs(operands, first, count, inputs);
    const int64_t steps = prefetch_steps(count, targets_);
    const auto of_result = [&](const float* images) {
      return rows_of(images, reversed_ ? c_.x : c_.y, targets_, reversed_ ? x_ : y_, first, count, steps);
    };
    // Prefetch the source of the block that this thread will likely take next, and the result of this one.
    Prefetcher ahead{{rows_of(operands.first, reversed_ ? c_.y : c_.x, sources_, reversed_ ? y_ : x_,
                              start_of(block + 1), block_, steps),
                      of_result(operands.addend != nullptr ? operands.addend : operands.gate),
                      of_result(operands.result)}};
    GatheredProduct product = product_of(count, targets_, inputs, weights, sums);
    product.ahead = &ahead;
    multiply(product);
    write_results(operands, first, count, 0, targets_, sums);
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

  /// Transforms the sums of `count` tiles from `first` on to `columns` channels of the result.
  void write_results(const ConvOperands<float>& operands, int64_t first, int64_t count, int64_t channel,
                     int64_t columns, const float* sums) const {
    const Size2 size = reversed_ ? c_.x : c_.y;
    for_each_run(first, count, [&](const Run& run) {
      out_.write((reversed_ ? x_ : y_).locate(run, size, targets_, columns), sums_.rows(sums, run.index),
                 operands.sink().from(run.image * size.height * size.width * targets_, channel));
    });
    if (reversed_ && channel == 0) check_sums(count, sums, &magnitudes_[first]);
  }

  const TileReader& in_;
  const TileWriter& out_;
  /// The channels of the source and of the result, and the distance between paired ones (0 in float32).
  int64_t sources_;
  int64_t targets_;
  int64_t pair_offset_;
  /// The terms of a point's sums.
  int64_t depth_;
  bool is_wide_;
  int64_t blocks_;
  /// The most tiles in a block, and the channels of the result that are computed together.
  int64_t block_;
  int64_t share_;
  /// The terms of a chunk.
  std::vector<int64_t> terms_;
  PointMatrices weights_;
  PointMatrices inputs_;
  PointMatrices sums_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> places_;
  std::vector<int64_t> probes_;
  /// One for each tile, written by attempt().
  mutable std::vector<Magnitudes> magnitudes_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> winograd_method(const Conv& conv) {
  if (conv.pass == ConvPass::weight_grad) return winograd_weight_grad_method(conv);
  return std::make_unique<WinogradForward>(conv);
}

}  // namespace tachy::cpu
