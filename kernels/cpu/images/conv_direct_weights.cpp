// The weight's gradient of the direct algorithm.

#include <tachy/kernels/cpu/images/direct.h>

namespace tachy::cpu {
namespace {

/// It reads the forward pass's band with the two tables of offsets swapped. A task sums one part of the
/// blocks for a share of the outputs. The parts depend only on the sizes and are added in order, so the
/// number of threads changes no bit. In bfloat16, each point is paired with the next in its row.
class DirectWeightGrad final : public direct::Pass {
 public:
  explicit DirectWeightGrad(const Conv& conv)
      : Pass(conv, conv.uses_bf16 && conv.y.width % 2 == 0),
        y_(direct::Pitches::of(c_.outputs, c_.y, c_.has_planar_y)),
        terms_(terms_of(0, sources_)),
        points_(grid_offsets(images_, full_, band_, {down_.step, across_.step})),
        share_(c_.weights() > 1 << 16 ? std::min(targets_, kMaxColumns) : targets_),
        shares_(divide_up(targets_, share_)),
        parts_(std::bit_floor<uint64_t>(std::clamp<int64_t>(
            std::min({divide_up(16, shares_), divide_up(blocks_, 2), (1 << 20) / c_.weights() + 1}), 1,
            blocks_))),
        pitch_(round_up(share_, simd_lanes())),
        group_size_(std::ssize(terms_) * pitch_),
        sums_size_(round_up(c_.options.groups * group_size_, kMaxLanes)),
        reads_y_in_place_(!c_.has_planar_y && !pairs_ && targets_ == panel_ && c_.options.groups == 1),
        panel_stride_(pitch_for(std::ssize(points_) * panel_)) {
    if (shares_ == 1 && blocks_ > 1) parts_ = std::max<int64_t>(parts_, 2);
    for (int64_t tap = 0; tap < c_.taps(); ++tap) {
      for (int64_t c = 0; c < sources_; ++c) places_.push_back((c * c_.taps() + tap) * pitch_);
    }
    for (size_t i = 0; pairs_ && 2 * i < points_.size(); ++i) points_[i] = points_[2 * i];
  }

  int64_t workspace_size() const override {
    return slots_ * slot_size() + (parts_ == 1 ? std::min(slots_, shares_) : shares_ * parts_) * sums_size_;
  }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    float* all_sums = workspace + slots_ * slot_size();
    const int64_t terms = std::ssize(terms_);
    in_slots(slots_, shares_ * parts_, [&](int64_t slot, int64_t task) {
      float* sums = all_sums + (parts_ == 1 ? slot : task) * sums_size_;
      const int64_t share = task / parts_;
      const int64_t begin = blocks_ * (task % parts_) / parts_;
      for (int64_t index = begin; index < blocks_ * (task % parts_ + 1) / parts_; ++index)
        add_block(operands, index, share * share_, workspace + slot * slot_size(), sums, index > begin);
      if (parts_ == 1) write_terms(share, 0, terms, sums, operands.result);
    });
    if (parts_ == 1) return;
    const int64_t run = round_up(divide_up(1 << 15, parts_ * c_.options.groups * pitch_), kMaxLanes);
    const int64_t runs = divide_up(terms, run);
    parallel_for(shares_ * runs, [&](int64_t task) {
      const int64_t begin = task % runs * run;
      write_terms(task / runs, begin, std::min(run, terms - begin),
                  all_sums + task / runs * parts_ * sums_size_, operands.result);
    });
  }

 private:
  int64_t slot_size() const {
    return band_size() + (reads_y_in_place_ ? 0 : divide_up(share_, products_.panel) * panel_stride_);
  }

  /// Adds up the parts of `count` of each output's weights, from `begin` on, and transposes them to the
  /// result.
  void write_terms(int64_t share, int64_t begin, int64_t count, float* sums, float* result) const {
    const int64_t terms = std::ssize(terms_);
    const int64_t first = share * share_;
    for (int64_t group = 0; group < c_.options.groups; ++group) {
      float* total = sums + group * group_size_ + begin * pitch_;
      for (int64_t part = 1; part < parts_; ++part) {
        with_wide_vectors([=, size = count * pitch_, other = total + part * sums_size_] {
          for_each_channel(size, [=](int64_t i) { total[i] += other[i]; });
        });
      }
      products_.transpose(total, pitch_, count, std::min(share_, targets_ - first),
                          result + (group * targets_ + first) * terms + begin, terms);
    }
  }

  /// Packs `columns` channels of a block of y, which start at `y`, as a right factor.
  void pack_gradients(const Block& block, const float* y, int64_t columns, float* packed) const {
    const int64_t pixels = block.shape.height * block.shape.width;
    for (int64_t first = 0; first < columns; first += products_.panel, packed += panel_stride_) {
      const int64_t count = std::min(products_.panel, columns - first);
      if (!c_.has_planar_y) products_.copy(y + first, y_.pixel, block.images * pixels, count, packed, panel_);
      for (int64_t i = 0; c_.has_planar_y && i < block.images; ++i) {
        products_.transpose(y + i * y_.image + first * y_.channel, y_.channel, count, pixels,
                            packed + i * pixels * panel_, panel_);
      }
      for (int64_t at = 0; pairs_ && 2 * at < block.images * pixels * panel_; at += panel_)
        products_.pair(packed + 2 * at, panel_, panel_, packed + at);
    }
  }

  void add_block(const ConvOperands<float>& operands, int64_t index, int64_t first, float* room, float* sums,
                 bool accumulates) const {
    const Block block = block_at(index);
    const float* band = band_of(operands, block, room);
    if (pairs_) {
      for_each_pixel(
          block, room,
          [&, last = across_.extent(block.shape.width) - across_.step](float* pixel, int64_t column) {
            if (column < last) products_.pair(pixel, across_.step * band_.pixel, channels_, pixel);
          });
    }
    const int64_t points = block.images * block.shape.height * block.shape.width;
    const int64_t columns = std::min(share_, targets_ - first);
    const float* y = operands.second + y_.at(block.image, block.corner);
    const int64_t steps = divide_up(std::ssize(terms_), GatheredProduct::kRows) *
                          divide_up(columns, kMaxColumns) * c_.options.groups;
    const Block next = block_at(index + 1);
    Prefetcher ahead{{source_of(operands, next, steps),
                      range_of(shares_ > 1 || reads_y_in_place_ ? nullptr : operands.second, y_, next,
                               next.corner, next.shape, steps)}};
    for (int64_t group = 0; group < c_.options.groups; ++group) {
      if (!reads_y_in_place_)
        pack_gradients(block, y + (group * targets_ + first) * y_.channel, columns, room + band_size());
      products_.multiply({.m = std::ssize(terms_),
                          .n = columns,
                          .k = pairs_ ? points / 2 : points,
                          .a = band + group * sources_ * band_.channel,
                          .rows = terms_.data(),
                          .terms = points_.data(),
                          .b = reads_y_in_place_ ? y : room + band_size(),
                          .b_panel = reads_y_in_place_ ? points * panel_ : panel_stride_,
                          .b_stride = panel_,
                          .c = {sums + group * group_size_},
                          .places = places_.data(),
                          .accumulates = accumulates,
                          .pairs = pairs_,
                          .streams_b = reads_y_in_place_,
                          .ahead = &ahead});
    }
  }

  direct::Pitches y_;
  std::vector<int64_t> terms_;
  std::vector<int64_t> points_;
  /// The outputs of a task, in each group.
  int64_t share_;
  int64_t shares_;
  int64_t parts_;
  /// A task's sums have a row for each of an output's weights. `places_` has the row of each term.
  int64_t pitch_;
  int64_t group_size_;
  int64_t sums_size_;
  std::vector<int64_t> places_;
  /// Whether y is one panel as it lies.
  bool reads_y_in_place_;
  int64_t panel_stride_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> direct_weight_grad_method(const Conv& conv) {
  return std::make_unique<DirectWeightGrad>(conv);
}

}  // namespace tachy::cpu
