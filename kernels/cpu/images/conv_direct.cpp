// The forward pass and the input's gradient of the direct algorithm.

#include <array>

#include <tachy/kernels/cpu/images/direct.h>

namespace tachy::cpu {
namespace {

/// A task computes a share of the channels of one block. Packed weights have a row for each tap and source
/// channel, with the taps in the order of their phases. In bfloat16, the first half of a group's channels is
/// paired with the second.
class DirectForward final : public direct::Pass {
 public:
  explicit DirectForward(const Conv& conv)
      : Pass(conv,
             conv.uses_bf16 &&
                 (conv.pass == ConvPass::input_grad ? conv.group_outputs() : conv.group_inputs()) % 2 == 0),
        result_size_(down_.size, across_.size),
        has_planar_result_(reversed_ ? c_.has_planar_x : c_.has_planar_y),
        result_(direct::Pitches::of(targets_ * c_.options.groups, result_size_, has_planar_result_)),
        written_(has_planar_result_
                     ? direct::Pitches::of(pitch_for(targets_), pixels_of({0, images_, 0, full_}), false)
                     : result_),
        terms_per_tap_(pairs_ ? sources_ / 2 : sources_),
        panel_stride_(c_.taps() * sources_ * panel_),
        tap_places_(c_.taps(), -1) {
    const int64_t shares =
        std::min(divide_up(targets_, kMaxColumns), slots_ > 1 ? divide_up(8 * slots_, blocks_) : 1);
    share_ = round_up(divide_up(targets_, shares), kMaxColumns);
    int64_t taps = 0;
    for (int64_t row = 0; row < std::ssize(down_.phases); ++row) {
      for (int64_t column = 0; column < std::ssize(across_.phases); ++column) {
        const Size2 shape{down_.points_of(row, 0, full_.height), across_.points_of(column, 0, full_.width)};
        phases_.push_back({{row, column},
                           taps * terms_per_tap_ * panel_,
                           terms_of({row, column}, terms_per_tap_),
                           grid_offsets(images_, shape, band_, {down_.step, across_.step}),
                           grid_offsets(images_, shape, written_, {down_.spacing, across_.spacing})});
        for (const direct::Axis::Tap& i : down_.phases[row]) {
          for (const direct::Axis::Tap& j : across_.phases[column])
            tap_places_[i.index * c_.kernel.width + j.index] = taps++;
        }
      }
    }
  }

  int64_t packed_size() const override {
    return round_up(c_.options.groups * panels() * panel_stride_, kMaxLanes);
  }
  std::vector<int64_t> packed_order() const override {
    std::vector<int64_t> order = tap_places_;
    order.insert(order.end(), {c_.options.groups, terms_per_tap_, panel_});
    return order;
  }
  int64_t workspace_size() const override {
    return slots_ * slot_size() + (c_.is_packed ? 0 : packed_size());
  }

  void pack(const float* weights, float* packed) const override {
    parallel_ranges(c_.options.groups * panels(), 1 + (1 << 15) / panel_stride_,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t panel = begin; panel < end; ++panel)
                        pack_panel(weights, panel, packed + panel * panel_stride_);
                    });
  }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    float* own = workspace + slots_ * slot_size();
    if (!c_.is_packed) pack(operands.second, own);
    const float* weights = c_.is_packed ? operands.packed : own;
    const int64_t shares = divide_up(targets_, share_);
    in_slots(slots_, blocks_ * shares, [&](int64_t slot, int64_t task) {
      run_share(operands, task % blocks_, task / blocks_ * share_, weights, workspace + slot * slot_size());
    });
  }

 private:
  struct Phase {
    Size2 index;
    /// The offset of its rows in a panel of the packed weights.
    int64_t start;
    std::vector<int64_t> terms;
    /// The offsets of a full block's points in the band, and where they are written.
    std::vector<int64_t> points;
    std::vector<int64_t> places;
  };

  int64_t panels() const { return divide_up(targets_, products_.panel); }
  int64_t slot_size() const { return band_size() + (has_planar_result_ ? images_ * written_.image : 0); }

  /// The first pixel of a block in the result, and the rows and columns of its pixels.
  Size2 corner_of(const Block& block) const {
    return {block.corner.height * down_.spacing, block.corner.width * across_.spacing};
  }
  Size2 pixels_of(const Block& block) const {
    const Size2 corner = corner_of(block);
    return {std::min(block.shape.height * down_.spacing, down_.size - corner.height),
            std::min(block.shape.width * across_.spacing, across_.size - corner.width)};
  }

  /// Transposes `size` adjacent weights of each of `count` targets, and sorts the rows by tap.
  void pack_taps(const float* from, int64_t size, int64_t count, float* packed) const {
    constexpr int64_t kRun = 32;
    alignas(64) std::array<float, kRun * kMaxColumns> rows;
    for (int64_t at = 0, tap = 0; at < size; at += kRun) {
      const int64_t run = std::min(kRun, size - at);
      products_.transpose(from + at, size, count, run, rows.data(), panel_);
      for (int64_t i = 0; i < run; ++i) {
        if (tap_places_[tap] >= 0)
          products_.copy(&rows[i * panel_], 0, 1, panel_, packed + tap_places_[tap] * sources_ * panel_, 0);
        if (++tap < c_.taps()) continue;
        tap = 0;
        packed += panel_;
      }
    }
  }

  void pack_panel(const float* weights, int64_t panel, float* packed) const {
    const int64_t taps = c_.taps();
    const int64_t first = panel % panels() * products_.panel;
    const int64_t count = std::min(products_.panel, targets_ - first);
    const int64_t stride = reversed_ ? taps : sources_ * taps;
    const float* from = weights + panel / panels() * sources_ * targets_ * taps + first * stride;
    if (taps > 1) {
      // The weights of a target are adjacent: all of them, or if reversed those of each source.
      const int64_t together = reversed_ ? 1 : sources_;
      for (int64_t source = 0; source < sources_; source += together)
        pack_taps(from + source * targets_ * taps, together * taps, count, packed + source * panel_);
    } else if (reversed_) {
      products_.copy(from, targets_, sources_, count, packed, panel_);
    } else {
      products_.transpose(from, stride, count, sources_, packed, panel_);
    }
    const int64_t half = terms_per_tap_ * panel_;
    for (int64_t tap = 0; pairs_ && tap < taps; ++tap)
      products_.pair(packed + 2 * tap * half, half, half, packed + tap * half);
  }

  /// Computes the channels of a block from `first` on, in each group.
  void run_share(const ConvOperands<float>& operands, int64_t index, int64_t first, const float* weights,
                 float* room) const {
    const Block block = block_at(index);
    const float* band = band_of(operands, block, room);
    const int64_t columns = std::min(share_, targets_ - first);
    const int64_t start = result_.at(block.image, corner_of(block));
    const int64_t steps = divide_up(std::ssize(phases_.front().points), GatheredProduct::kRows) *
                          divide_up(columns, kMaxColumns) * std::ssize(phases_) * c_.options.groups;
    // Planes are written only after the products, so their lines need not come a block early.
    const Block next = block_at(index + 1);
    const auto of_result = [&, written = has_planar_result_ ? block : next](const float* images) {
      return range_of(share_ < targets_ ? nullptr : images, result_, written, corner_of(written),
                      pixels_of(written), steps);
    };
    Prefetcher ahead{{source_of(operands, next, steps), of_result(operands.result),
                      of_result(operands.addend != nullptr ? operands.addend : operands.gate)}};
    for (int64_t group = 0; group < c_.options.groups; ++group) {
      if (pairs_) {
        for_each_pixel(block, room + group * sources_, [&](float* pixel, int64_t) {
          products_.pair(pixel, terms_per_tap_, terms_per_tap_, pixel);
        });
      }
      const int64_t channel = group * targets_ + first;
      const float* panel = weights + (group * panels() + first / products_.panel) * panel_stride_;
      for (const Phase& phase : phases_) {
        ImageSink sink =
            operands.sink().from(has_planar_result_ ? 0 : start + result_.at(0, phase.index), channel);
        if (has_planar_result_) sink.pixels = room + band_size() + written_.at(0, phase.index);
        const int64_t points = block.images *
                               down_.points_of(phase.index.height, block.corner.height, block.shape.height) *
                               across_.points_of(phase.index.width, block.corner.width, block.shape.width);
        products_.multiply({.m = points,
                            .n = columns,
                            .k = std::ssize(phase.terms),
                            .a = band + group * sources_ * band_.channel,
                            .rows = phase.points.data(),
                            .terms = phase.terms.data(),
                            .b = panel + phase.start,
                            .b_panel = panel_stride_,
                            .b_stride = panel_,
                            .c = sink,
                            .places = phase.places.data(),
                            .pairs = pairs_,
                            .streams_b = c_.is_packed || c_.weights() > 1 << 16,
                            .ahead = &ahead});
      }
      if (has_planar_result_)
        write_planes(block, room + band_size(), columns, operands.result + start + channel * result_.channel);
    }
  }

  /// Transposes a block's pixels, which are one run in each plane unless the block is a part of a row.
  void write_planes(const Block& block, const float* pixels, int64_t channels, float* planes) const {
    const Size2 shape = pixels_of(block);
    const int64_t rows = shape.width == across_.size ? shape.height : 1;
    for (int64_t image = 0; image < block.images; ++image) {
      for (int64_t row = 0; row < shape.height; row += rows) {
        products_.transpose(pixels + written_.at(image, {row, 0}), written_.pixel, rows * shape.width,
                            channels, planes + result_.at(image, {row, 0}), result_.channel);
      }
    }
  }

  Size2 result_size_;
  bool has_planar_result_;
  direct::Pitches result_;
  /// Where the products write: the result, or if that is planar a buffer for one block.
  direct::Pitches written_;
  int64_t terms_per_tap_;
  int64_t panel_stride_;
  /// Each tap's position in the packed weights, or -1 if no pixel of the result depends on it.
  std::vector<int64_t> tap_places_;
  /// The channels of a task. Their number changes no bit.
  int64_t share_;
  std::vector<Phase> phases_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> direct_method(const Conv& conv) {
  if (conv.pass == ConvPass::weight_grad) return direct_weight_grad_method(conv);
  return std::make_unique<DirectForward>(conv);
}

}  // namespace tachy::cpu
