#pragma once

#include <limits>

#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/simd/gathered.h>

// Convolution as an implicit GEMM. The pixels of the source that a block of the result needs are its band. A
// GatheredProduct reads the band through two tables of offsets: one for the pixels of the result, and one for
// the taps and channels. A band that needs padding, a batch norm or another layout is a copy in the cache.
namespace tachy::cpu::direct {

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

  /// The points of a phase that lie in the result, among `count` from `point` on.
  int64_t points_of(int64_t phase, int64_t point, int64_t count) const {
    return std::min(count, divide_up(size - phase, spacing) - point);
  }
  /// Whether no tap reads beyond the edges of a source of this size.
  bool stays_in(int64_t source) const { return first >= 0 && first + (extent(points) - 1) * skip < source; }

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

/// The distances between the neighbours in a batch of images.
struct Pitches {
  static Pitches of(int64_t channels, Size2 size, bool is_planar) {
    const int64_t pixels = size.height * size.width;
    if (is_planar) return {channels * pixels, size.width, 1, pixels};
    return {channels * pixels, size.width * channels, channels, 1};
  }

  int64_t at(int64_t index, Size2 place) const {
    return index * image + place.height * row + place.width * pixel;
  }

  int64_t image, row, pixel, channel;
};

/// The offsets of a grid of points in some images, in order, given the distances between them.
inline std::vector<int64_t> grid_offsets(int64_t images, Size2 shape, const Pitches& pitches, Size2 step) {
  std::vector<int64_t> offsets;
  offsets.reserve(images * shape.height * shape.width);
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t i = 0; i < shape.height; ++i) {
      for (int64_t j = 0; j < shape.width; ++j)
        offsets.push_back(pitches.at(image, {i * step.height, j * step.width}));
    }
  }
  return offsets;
}

/// Cuts the result into blocks, each a part of a row, some rows of one image, or a few whole images. So the
/// points of a block that is cut short are the first points of a full one.
class Pass : public ConvMethod<float> {
 protected:
  struct Block {
    int64_t image;
    int64_t images;
    /// Its first point, and the rows and columns of its points.
    Size2 corner;
    Size2 shape;
  };

  Pass(const Conv& conv, bool pairs)
      : c_(conv),
        reversed_(c_.pass == ConvPass::input_grad),
        down_(reversed_, (reversed_ ? c_.x : c_.y).height, c_.kernel.height, c_.options.stride.height,
              c_.options.padding.height, c_.options.dilation.height),
        across_(reversed_, (reversed_ ? c_.x : c_.y).width, c_.kernel.width, c_.options.stride.width,
                c_.options.padding.width, c_.options.dilation.width),
        sources_(reversed_ ? c_.group_outputs() : c_.group_inputs()),
        targets_(reversed_ ? c_.group_inputs() : c_.group_outputs()),
        channels_(sources_ * c_.options.groups),
        size_(reversed_ ? c_.y : c_.x),
        is_planar_(reversed_ ? c_.has_planar_y : c_.has_planar_x),
        source_(Pitches::of(channels_, size_, is_planar_)),
        pairs_(pairs) {
    cut_blocks();
    is_in_place_ = !collides() && !pairs_ && !c_.normalises_x && down_.stays_in(size_.height) &&
                   across_.stays_in(size_.width);
    if (is_in_place_) {
      band_ = {source_.image, source_.row * down_.skip, source_.pixel * across_.skip, source_.channel};
      return;
    }
    const Size2 extent = extent_of(full_);
    const int64_t pitch = channels_ < 2 * kMaxLanes ? channels_ : pitch_for(channels_);
    band_ = Pitches::of(pitch, extent, is_planar_ && channels_ < kMaxLanes && !pairs_ && extent != 1);
  }

  /// The block after the last has no images.
  Block block_at(int64_t index) const {
    const int64_t image = index / (grid_.height * grid_.width) * images_;
    const Size2 corner{index / grid_.width % grid_.height * full_.height, index % grid_.width * full_.width};
    return {image, std::min(images_, c_.batch - image), corner,
            Size2(std::min(full_.height, down_.points - corner.height),
                  std::min(full_.width, across_.points - corner.width))};
  }

  Size2 origin_of(const Block& block) const {
    return {down_.origin(block.corner.height), across_.origin(block.corner.width)};
  }
  Size2 extent_of(Size2 shape) const { return {down_.extent(shape.height), across_.extent(shape.width)}; }

  /// The block's band, which is copied to `room` unless it can be read in place.
  const float* band_of(const ConvOperands<float>& operands, const Block& block, float* room) const {
    const Size2 corner = origin_of(block);
    if (is_in_place_) return operands.first + source_.at(block.image, corner);
    const Size2 shape = extent_of(block.shape);
    const Size2 step{down_.skip, across_.skip};
    const int64_t planes = band_.channel == 1 ? 1 : channels_;
    const PaddedImages<float> images{operands.first, size_, channels_ / planes, operands.first_norm,
                                     band_.pixel};
    for (int64_t i = 0; i < block.images; ++i) {
      float* out = room + i * band_.image;
      if (is_planar_ && planes == 1) {
        copy_transposed(images, block.image + i, corner, shape, out);
        continue;
      }
      with_wide_vectors([=, band = band_, first = (block.image + i) * planes] {
        for (int64_t plane = 0; plane < planes; ++plane)
          images.copy(first + plane, corner, shape, out + plane * band.channel, band.row, step);
      });
    }
    return room;
  }

  /// The pixels of a block's images from `corner` to the end of `shape`, to be prefetched in `steps` parts.
  Prefetcher::Range range_of(const float* images, const Pitches& pitches, const Block& block, Size2 corner,
                             Size2 shape, int64_t steps) const {
    if (images == nullptr || block.images <= 0) return {};
    const float* start = images + pitches.at(block.image, corner);
    if (block.images > 1) return {images + block.image * pitches.image, block.images * pitches.image, steps};
    const int64_t size = pitches.at(0, {shape.height - 1, shape.width});
    if (pitches.channel == 1) return {start, size, steps};
    return {start, size, steps, pitches.image / pitches.channel, pitches.channel};
  }

  /// The part of the source that a block reads, to be prefetched.
  Prefetcher::Range source_of(const ConvOperands<float>& operands, const Block& block, int64_t steps) const {
    if (down_.skip > 1 || (grid_.width > 1 && down_.reach > 1)) return {};
    const Size2 origin = origin_of(block);
    const Size2 extent = extent_of(block.shape);
    const Size2 corner{std::clamp<int64_t>(origin.height, 0, size_.height - 1),
                       std::clamp<int64_t>(origin.width, 0, size_.width - 1)};
    return range_of(operands.first, source_, block, corner,
                    {std::min(extent.height, size_.height - corner.height),
                     std::min(extent.width, size_.width - corner.width)},
                    steps);
  }

  /// The offset in the band of each of the first `channels` channels at each tap of a phase.
  std::vector<int64_t> terms_of(Size2 phase, int64_t channels) const {
    std::vector<int64_t> terms;
    for (const Axis::Tap& row : down_.phases[phase.height]) {
      for (const Axis::Tap& column : across_.phases[phase.width]) {
        for (int64_t c = 0; c < channels; ++c)
          terms.push_back(band_.at(0, {row.offset, column.offset}) + c * band_.channel);
      }
    }
    return terms;
  }

  /// Calls `visit(pixel, column)` for each pixel of a block's copied band, in order.
  template <class Visit>
  void for_each_pixel(const Block& block, float* band, const Visit& visit) const {
    const Size2 extent = extent_of(block.shape);
    for (int64_t image = 0; image < block.images; ++image) {
      for (int64_t i = 0; i < extent.height; ++i) {
        for (int64_t j = 0; j < extent.width; ++j) visit(band + band_.at(image, {i, j}), j);
      }
    }
  }

  int64_t band_size() const { return is_in_place_ ? 0 : round_up(images_ * band_.image, kMaxLanes); }

  Conv c_;
  bool reversed_;
  Axis down_;
  Axis across_;
  /// The channels of one group in the source and in the result.
  int64_t sources_;
  int64_t targets_;
  /// The channels, size and layout of the source.
  int64_t channels_;
  Size2 size_;
  bool is_planar_;
  Pitches source_;
  /// Whether the factors are pairs of bfloat16.
  bool pairs_;
  bool is_in_place_;
  Pitches band_{};
  /// The points and the images of a full block, and how many blocks cover an image.
  Size2 full_ = 0;
  int64_t images_ = 0;
  Size2 grid_ = 0;
  int64_t blocks_ = 0;
  int64_t slots_ = num_threads();
  const GatheredKernels& products_ = gathered_kernels();
  /// The width of a panel of the right factor.
  int64_t panel_ = std::min(products_.panel, round_up(targets_, simd_lanes()));

 private:
  /// Whether the lines that a tile reads from the source would evict each other from the cache.
  bool collides() const {
    if (!is_planar_) return c_.taps() > 1 && channels_ > 128;
    if (channels_ < kMaxLanes) return false;
    // A tile of a weight's gradient reads a few planes, and the other tiles read all.
    return c_.taps() > 1 ||
           (c_.pass != ConvPass::weight_grad && (channels_ > 128 || source_.channel % 256 == 0));
  }

  void cut_blocks() {
    const int64_t per_image = down_.points * across_.points;
    const int64_t floats = channels_ * down_.step * across_.step +
                           targets_ * c_.options.groups * down_.spacing * across_.spacing;
    const int64_t points = std::clamp<int64_t>(std::min((1 << 15) / floats, c_.batch * per_image / 8),
                                               c_.pass == ConvPass::weight_grad ? 192 : 128, 512);
    const auto even_share = [](int64_t size, int64_t most) { return divide_up(size, divide_up(size, most)); };
    full_ = {even_share(down_.points, divide_up(points, across_.points)),
             across_.points > 2 * points ? round_up(even_share(across_.points, points), 2) : across_.points};
    images_ = even_share(c_.batch, std::max<int64_t>(points / per_image, 1));
    grid_ = {divide_up(down_.points, full_.height), divide_up(across_.points, full_.width)};
    blocks_ = divide_up(c_.batch, images_) * grid_.height * grid_.width;
  }

  /// Copies the band of one planar image, with its channels last.
  void copy_transposed(const PaddedImages<float>& images, int64_t image, Size2 corner, Size2 shape,
                       float* out) const {
    const auto transpose = [&](int64_t i, int64_t begin, int64_t count) {
      products_.transpose(
          images.images + source_.at(image, {corner.height + i * down_.skip, corner.width + begin}),
          source_.channel, channels_, count, out + band_.at(0, {i, begin}), band_.pixel);
    };
    if (corner.width == 0 && shape.width == size_.width && down_.skip == 1 && down_.stays_in(size_.height))
      return transpose(0, 0, shape.height * shape.width);
    for (int64_t i = 0; i < shape.height; ++i) {
      const auto [begin, end] = images.inside({corner.height + i * down_.skip, corner.width}, shape.width);
      float* row = out + i * band_.row;
      std::fill(row, row + begin * band_.pixel, 0);
      if (begin < end) transpose(i, begin, end - begin);
      std::fill(row + end * band_.pixel, row + shape.width * band_.pixel, 0);
    }
  }
};

}  // namespace tachy::cpu::direct
