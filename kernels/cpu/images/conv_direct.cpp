// Convolution as an implicit GEMM. Each block of the result first copies the rows of the source that it
// needs, with their padding, into a buffer called its band. A GatheredProduct then reads the band through two
// tables of offsets: one for the pixels of the result, and one for the taps and channels.

#include <array>
#include <limits>

#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/simd/gathered.h>

namespace tachy::cpu {
namespace {

/// How one axis of the result maps to the source. The result has `phases` interleaved grids, each with taps
/// of its own; only the input's gradient of a strided convolution has more than one.
struct Axis {
  struct Tap {
    int64_t index;
    /// The offset in the band from a grid point's position.
    int64_t offset;
  };

  Axis(bool reversed, int64_t result_size, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation)
      : size(result_size),
        phases(reversed ? std::min(stride, size) : 1),
        spacing(reversed ? stride : 1),
        points(divide_up(size, spacing)) {
    int64_t last = std::numeric_limits<int64_t>::min();
    for (int64_t phase = 0; phase < std::ssize(phases); ++phase) {
      for (int64_t tap = 0; tap < kernel; ++tap) {
        const int64_t place = reversed ? phase + padding - tap * dilation : tap * dilation - padding;
        if (place % spacing != 0) continue;
        phases[phase].push_back({tap, place / spacing});
        first = std::min(first, place / spacing);
        last = std::max(last, place / spacing);
      }
    }
    if (last < first) first = last = 0;
    for (std::vector<Tap>& taps : phases) {
      for (Tap& tap : taps) tap.offset -= first;
    }
    reach = last - first + 1;
    // With one tap, the band need hold only the pixels that the tap reads.
    if (!reversed) (kernel == 1 ? skip : step) = stride;
  }

  /// The band's extent for `count` points, and where it starts in the source for a given first point.
  int64_t extent(int64_t count) const { return (count - 1) * step + reach; }
  int64_t origin(int64_t point) const { return point * step * skip + first; }

  int64_t size;
  std::vector<std::vector<Tap>> phases;
  /// The strides of a grid's points in the result and in the band, and of the band's pixels in the source.
  int64_t spacing;
  int64_t step = 1;
  int64_t skip = 1;
  int64_t points;
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t reach;
};

/// Cuts the result into blocks, each of some rows of one image, or of a few whole images.
class Direct : public ConvMethod<float> {
 protected:
  struct Block {
    int64_t image, images, row, rows;
  };

  explicit Direct(const Conv& conv)
      : c_(conv),
        reversed_(c_.pass == ConvPass::input_grad),
        down_(reversed_, (reversed_ ? c_.x : c_.y).height, c_.kernel.height, c_.options.stride.height,
              c_.options.padding.height, c_.options.dilation.height),
        across_(reversed_, (reversed_ ? c_.x : c_.y).width, c_.kernel.width, c_.options.stride.width,
                c_.options.padding.width, c_.options.dilation.width),
        sources_(reversed_ ? c_.group_outputs() : c_.group_inputs()),
        targets_(reversed_ ? c_.group_inputs() : c_.group_outputs()),
        pitch_(pitch_for(sources_ * c_.options.groups)),
        row_pitch_(across_.extent(across_.points) * pitch_) {
    const int64_t kPoints = c_.pass == ConvPass::weight_grad ? 192 : 128;
    rows_ = divide_up(down_.points, divide_up(down_.points, divide_up(kPoints, across_.points)));
    images_ = std::clamp<int64_t>(kPoints / (down_.points * across_.points), 1, c_.batch);
    blocks_ = divide_up(c_.batch, images_) * divide_up(down_.points, rows_);
    image_pitch_ = down_.extent(rows_) * row_pitch_;
    for (int64_t i = 0; i < images_ * rows_ * across_.points; ++i) {
      const int64_t row = i / across_.points;
      points_.push_back(row / rows_ * image_pitch_ + row % rows_ * down_.step * row_pitch_ +
                        i % across_.points * across_.step * pitch_);
    }
    points_.resize(round_up(std::ssize(points_), GatheredProduct::kRows));
  }

  /// Fills `band` for the block with this index, and returns the block.
  Block start_block(const ConvOperands<float>& operands, int64_t index, float* band) const {
    const int64_t per_image = divide_up(down_.points, rows_);
    const int64_t image = index / per_image * images_;
    const int64_t row = index % per_image * rows_;
    const Block block{image, std::min(images_, c_.batch - image), row, std::min(rows_, down_.points - row)};
    const PaddedImages<float> source{operands.first, reversed_ ? c_.y : c_.x, sources_ * c_.options.groups,
                                     operands.first_norm, pitch_};
    const Size2 corner{down_.origin(row), across_.origin(0)};
    const Size2 shape{down_.extent(block.rows), across_.extent(across_.points)};
    const Size2 step{down_.skip, across_.skip};
    for (int64_t i = 0; i < block.images; ++i) {
      with_wide_vectors([=, out = band + i * image_pitch_, row_pitch = row_pitch_] {
        source.copy(image + i, corner, shape, out, row_pitch, step);
      });
    }
    return block;
  }

  /// For each tap of a phase and each channel of a group, its offset in the band and in an output's weights.
  struct Terms {
    std::vector<int64_t> in_band;
    std::vector<int64_t> in_weights;
  };

  Terms terms_of(int64_t row_phase, int64_t column_phase, int64_t channels) const {
    Terms terms;
    for (const Axis::Tap& row : down_.phases[row_phase]) {
      for (const Axis::Tap& column : across_.phases[column_phase]) {
        for (int64_t c = 0; c < channels; ++c) {
          terms.in_band.push_back(row.offset * row_pitch_ + column.offset * pitch_ + c);
          terms.in_weights.push_back(c * source_stride() + row.index * c_.kernel.width + column.index);
        }
      }
    }
    return terms;
  }

  /// The stride between the weights of two source channels.
  int64_t source_stride() const { return (reversed_ ? targets_ : 1) * c_.taps(); }

  /// Calls `visit(pixel)` for each pixel of the block's band, in order.
  template <class Visit>
  void for_each_pixel(const Block& block, float* band, const Visit& visit) const {
    for (int64_t image = 0; image < block.images; ++image) {
      for (int64_t at = 0; at < down_.extent(block.rows) * row_pitch_; at += pitch_)
        visit(band + image * image_pitch_ + at);
    }
  }

  int64_t band_size() const { return images_ * image_pitch_; }
  int64_t panels() const { return divide_up(targets_, products_.panel); }

  Conv c_;
  bool reversed_;
  Axis down_;
  Axis across_;
  /// The channels of one group in the source and in the result.
  int64_t sources_;
  int64_t targets_;
  /// The band's strides between pixels, rows and images, and the offset of each grid point in it.
  int64_t pitch_;
  int64_t row_pitch_;
  int64_t image_pitch_;
  std::vector<int64_t> points_;
  /// The rows and the images of a full block.
  int64_t rows_;
  int64_t images_;
  int64_t blocks_;
  int64_t slots_ = num_threads();
  const GatheredKernels& products_ = gathered_kernels();
};

/// The forward pass and the input's gradient. In bfloat16, the first half of a group's channels is paired
/// with the second.
class Forward final : public Direct {
 public:
  // A group's last vector spills into the next group's columns, which are computed afterwards.
  explicit Forward(const Conv& conv)
      : Direct(conv),
        sums_pitch_(pitch_for(targets_ * (c_.options.groups - 1) + round_up(targets_, kMaxLanes))),
        pair_offset_(c_.uses_bf16 && sources_ % 2 == 0 ? sources_ / 2 : 0) {
    for (int64_t row = 0; row < std::ssize(down_.phases); ++row) {
      for (int64_t column = 0; column < std::ssize(across_.phases); ++column) {
        Terms terms = terms_of(row, column, sources_ - pair_offset_);
        const int64_t panel_stride = std::ssize(terms.in_band) * products_.panel;
        phases_.push_back({row, column, std::move(terms), weights_size_, panel_stride});
        weights_size_ += round_up(c_.options.groups * panels() * panel_stride, kMaxLanes);
      }
    }
  }

  int64_t workspace_size() const override { return weights_size_ + slots_ * slot_size(); }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    parallel_ranges(c_.options.groups * panels(), 1 + (1 << 10) / (c_.taps() * sources_),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t panel = begin; panel < end; ++panel)
                        pack_weights(operands.second, panel, workspace);
                    });
    in_slots(slots_, blocks_, [&](int64_t slot, int64_t index) {
      float* band = workspace + weights_size_ + slot * slot_size();
      const Block block = start_block(operands, index, band);
      for (int64_t group = 0; group < c_.options.groups && pair_offset_ != 0; ++group) {
        for_each_pixel(block, band + group * sources_,
                       [&](float* pixel) { products_.pair(pixel, pair_offset_, pair_offset_, pixel); });
      }
      for (const Phase& phase : phases_) run_phase(operands, block, phase, workspace, band);
    });
  }

 private:
  struct Phase {
    int64_t row;
    int64_t column;
    Terms terms;
    /// The offset of the phase's packed weights, and the stride between their panels.
    int64_t start;
    int64_t panel_stride;
  };

  int64_t slot_size() const { return band_size() + std::ssize(points_) * sums_pitch_; }

  void pack_weights(const float* weights, int64_t panel, float* packed) const {
    const int64_t first = panel % panels() * products_.panel;
    const int64_t count = std::min(products_.panel, targets_ - first);
    const int64_t stride = (reversed_ ? 1 : sources_) * c_.taps();
    const float* from = weights + panel / panels() * sources_ * targets_ * c_.taps() + first * stride;
    for (const Phase& phase : phases_) {
      float* to = packed + phase.start + panel * phase.panel_stride;
      for (const int64_t term : phase.terms.in_weights) {
        const auto gather = [&](int64_t at, float* row) {
          for (int64_t j = 0; j < products_.panel; ++j) row[j] = j < count ? from[at + j * stride] : 0;
        };
        if (pair_offset_ == 0) {
          gather(term, to);
        } else {
          std::array<float, 2 * kMaxColumns> both;
          gather(term, both.data());
          gather(term + pair_offset_ * source_stride(), both.data() + kMaxColumns);
          products_.pair(both.data(), kMaxColumns, products_.panel, to);
        }
        to += products_.panel;
      }
    }
  }

  void run_phase(const ConvOperands<float>& operands, const Block& block, const Phase& phase,
                 const float* weights, float* band) const {
    float* sums = band + band_size();
    const std::vector<int64_t>& terms = phase.terms.in_band;
    for (int64_t group = 0; group < c_.options.groups && !terms.empty(); ++group) {
      products_.multiply({block.images * block.rows * across_.points, targets_, std::ssize(terms),
                          band + group * sources_, points_.data(), terms.data(),
                          weights + phase.start + group * panels() * phase.panel_stride, phase.panel_stride,
                          sums + group * targets_, sums_pitch_, false, pair_offset_ != 0});
    }
    const int64_t pitch = terms.empty() ? 0 : sums_pitch_;
    if (terms.empty()) std::fill_n(sums, sums_pitch_, 0);
    for (int64_t i = 0; i < block.images * block.rows; ++i) {
      const int64_t row = (block.row + i % block.rows) * down_.spacing + phase.row;
      if (row >= down_.size) continue;
      operands.finish(sums + i * across_.points * pitch, pitch,
                      ((block.image + i / block.rows) * down_.size + row) * across_.size + phase.column,
                      divide_up(across_.size - phase.column, across_.spacing), across_.spacing);
    }
  }

  int64_t sums_pitch_;
  /// The distance between two paired channels, or 0 in float32.
  int64_t pair_offset_;
  std::vector<Phase> phases_;
  int64_t weights_size_ = 0;
};

/// The weight's gradient, which reads the same band with the two tables of offsets swapped. In bfloat16, each
/// point is paired with the next in its row.
class WeightGrad final : public Direct {
 public:
  explicit WeightGrad(const Conv& conv)
      : Direct(conv),
        terms_(terms_of(0, 0, sources_)),
        sums_pitch_(round_up(targets_, simd_lanes())),
        group_size_(round_up(std::ssize(terms_.in_band), GatheredProduct::kRows) * sums_pitch_),
        panel_stride_(pitch_for(std::ssize(points_) * products_.panel)),
        sums_(round_up(c_.options.groups * group_size_, kMaxLanes), blocks_),
        pairs_(c_.uses_bf16 && across_.points % 2 == 0) {
    terms_.in_band.resize(group_size_ / sums_pitch_);
    for (size_t i = 0; pairs_ && 2 * i < points_.size(); ++i) points_[i] = points_[2 * i];
  }

  int64_t workspace_size() const override {
    return slots_ * slot_size() + sums_.size + sums_.workspace_size();
  }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    float* total = workspace + slots_ * slot_size();
    sums_.run(slots_, total, total + sums_.size, [&](int64_t slot, int64_t index, float* sums) {
      add_block(operands, index, workspace + slot * slot_size(), sums);
    });
    const int64_t count = std::ssize(terms_.in_weights);
    parallel_ranges(c_.outputs, kMaxLanes, [&](int64_t begin, int64_t end) {
      for (int64_t output = begin; output < end; ++output) {
        const float* from = total + output / targets_ * group_size_ + output % targets_;
        for (int64_t t = 0; t < count; ++t)
          operands.result[output * count + terms_.in_weights[t]] = from[t * sums_pitch_];
      }
    });
  }

 private:
  int64_t slot_size() const { return band_size() + panels() * panel_stride_; }

  void add_block(const ConvOperands<float>& operands, int64_t index, float* band, float* sums) const {
    const Block block = start_block(operands, index, band);
    const int64_t count = block.images * block.rows * across_.points;
    const float* y = operands.second + (block.image * c_.y.height + block.row) * c_.y.width * c_.outputs;
    float* packed = band + band_size();
    if (pairs_) {
      const int64_t pair_offset = across_.step * pitch_;
      for_each_pixel(block, band, [&](float* pixel) {
        if ((pixel - band) % row_pitch_ + pair_offset < row_pitch_)
          products_.pair(pixel, pair_offset, c_.inputs, pixel);
      });
    }
    for (int64_t group = 0; group < c_.options.groups; ++group) {
      products_.pack(y + group * targets_, c_.outputs, count, targets_, packed, panel_stride_);
      for (float* panel = packed; pairs_ && panel < packed + panels() * panel_stride_;
           panel += panel_stride_) {
        for (int64_t at = 0; 2 * at < count * products_.panel; at += products_.panel)
          products_.pair(panel + 2 * at, products_.panel, products_.panel, panel + at);
      }
      products_.multiply({std::ssize(terms_.in_weights), targets_, pairs_ ? count / 2 : count,
                          band + group * sources_, terms_.in_band.data(), points_.data(), packed,
                          panel_stride_, sums + group * group_size_, sums_pitch_, true, pairs_});
    }
  }

  Terms terms_;
  int64_t sums_pitch_;
  int64_t group_size_;
  int64_t panel_stride_;
  PartialSums sums_;
  bool pairs_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> direct_method(const Conv& conv) {
  if (conv.pass == ConvPass::weight_grad) return std::make_unique<WeightGrad>(conv);
  return std::make_unique<Forward>(conv);
}

}  // namespace tachy::cpu
