#include <tachy/kernels/cpu/images/window_tiles.h>
#include <tachy/kernels/cpu/pitch.h>

namespace tachy::cpu {
namespace {

/// The pixels of a usual tile, of one that may keep whole rows, and of the largest.
constexpr int64_t kUsualTilePixels = 384;
constexpr int64_t kWideTilePixels = 1280;
constexpr int64_t kMostTilePixels = 1 << 14;
/// A slab has as many channels as keep a tile within a part of the second-level cache.
constexpr int64_t kTileFloats = 3 << 14;

bool has_channels_last(const Layout& image) { return image.strides[1] == 1 || image.shape[1] == 1; }

}  // namespace

Layout tileable(const Layout& image) {
  if (image.dtype == DType::float32 && (has_channels_last(image) || image.strides[3] == 1)) return image;
  return image.strides[1] == 1 ? detail::channels_last(image.shape, DType::float32)
                               : Layout::dense(image.shape, DType::float32);
}

WindowTiles::Axis::Axis(const SlidingWindow& window, int64_t Size2::*side, int64_t result_length)
    : length(result_length),
      taps(window.size.*side),
      padding(window.padding.*side),
      dilation(window.dilation.*side),
      is_reversed(window.is_reversed),
      phases(is_reversed ? window.stride.*side : 1),
      advance(is_reversed ? 1 : window.stride.*side) {
  const int64_t span = (taps - 1) * dilation;
  if (!is_reversed) {
    first = -padding;
    reach = span + 1;
    return;
  }
  first = span > padding ? -((span - padding) / phases) : divide_up(padding - span, phases);
  reach = (phases - 1 + padding) / phases - first + 1;
}

std::optional<int64_t> WindowTiles::Axis::source_of(int64_t phase, int64_t tap) const {
  if (!is_reversed) return tap * dilation - padding;
  const int64_t corner = phase + padding - tap * dilation;
  return corner % phases == 0 ? std::optional(corner / phases) : std::nullopt;
}

void WindowTiles::Axis::cut(int64_t wanted_room) {
  const int64_t overlap = std::max<int64_t>(reach - advance, 0);
  const int64_t steps = std::max({std::min((wanted_room - reach) / advance + 1, wanted_room / phases),
                                  divide_up(3 * overlap, advance), int64_t{1}});
  const int64_t all_steps = divide_up(length, phases);
  size = std::min(divide_up(all_steps, divide_up(all_steps, steps)) * phases, length);
  pieces = divide_up(length, size);
}

void WindowTiles::cut(Axis& rows, Axis& columns) {
  rows.cut(1);
  columns.cut(kWideTilePixels / rows.room());
  rows.cut(kUsualTilePixels / columns.room());
}

bool WindowTiles::fit(const SlidingWindow& window, const Shape& result) {
  Axis rows(window, &Size2::height, result[2]);
  Axis columns(window, &Size2::width, result[3]);
  cut(rows, columns);
  return rows.room() <= kMostTilePixels / window.group_sources / columns.room();
}

WindowTiles::WindowTiles(const SlidingWindow& window, const Layout& source, const Layout& result,
                         const Shape& key_strides)
    : rows_(window, &Size2::height, result.shape[2]),
      columns_(window, &Size2::width, result.shape[3]),
      batch_(result.shape[0]),
      channels_(result.shape[1]),
      group_sources_(window.group_sources),
      group_results_(window.group_results),
      has_planes_(!has_channels_last(source) || !has_channels_last(result)) {
  cut(rows_, columns_);
  const int64_t most =
      kTileFloats / (rows_.room() * columns_.room() * group_sources_) / kMaxLanes * kMaxLanes;
  slab_ = has_planes_ ? kMaxLanes : std::clamp(most, kMaxLanes, kMostChannels);
  slab_ = round_up(divide_up(channels_, slabs()), kMaxLanes);
  const int64_t elements = (source.numel() + result.numel()) * group_sources_;
  threads_ = std::clamp<int64_t>(std::min(elements >> 14, areas() * slabs()), 1, num_threads());
  pitch_ = pitch_for(slab_ * group_sources_);
  group_pitch_ = is_grouped() ? pitch_for((divide_up(slab_, group_results_) + 1) * group_sources_) : 0;
  result_pitch_ = pitch_for(slab_);

  const int64_t width = columns_.extent(columns_.size);
  const auto add_taps = [&](int64_t top, int64_t left, int64_t r) {
    for (int64_t i = 0; i < rows_.taps; ++i) {
      const std::optional<int64_t> row = rows_.source_of(top, i);
      for (int64_t j = 0; row && j < columns_.taps; ++j) {
        const std::optional<int64_t> column = columns_.source_of(left, j);
        if (!column) continue;
        const int64_t pixel = (*row - rows_.first) * width + *column - columns_.first;
        taps_.push_back({static_cast<int32_t>(pixel * pitch_ + r * slab_),
                         static_cast<int32_t>(r * key_strides[0] + i * key_strides[1] + j * key_strides[2])});
      }
    }
  };
  phase_starts_.push_back(0);
  for (int64_t top = 0; top < std::min(rows_.phases, rows_.size); ++top) {
    for (int64_t left = 0; left < std::min(columns_.phases, columns_.size); ++left) {
      for (int64_t r = 0; r < group_sources_; ++r) add_taps(top, left, r);
      phase_starts_.push_back(taps_.size());
    }
  }
}

WindowTiles::Tile WindowTiles::tile(int64_t area, int64_t slab) const {
  const int64_t top = area / columns_.pieces % rows_.pieces * rows_.size;
  const int64_t left = area % columns_.pieces * columns_.size;
  return {area / (rows_.pieces * columns_.pieces),
          slab * slab_,
          std::min(slab_, channels_ - slab * slab_),
          top,
          left,
          std::min(rows_.size, rows_.length - top),
          std::min(columns_.size, columns_.length - left)};
}

WindowTiles::Tile WindowTiles::tile_in_order(int64_t i) const {
  const int64_t run = has_planes_ ? rows_.pieces * columns_.pieces : 1;
  return tile(i / (run * slabs()) * run + i % run, i / run % slabs());
}

int64_t WindowTiles::source_floats() const {
  return rows_.extent(rows_.size) * columns_.extent(columns_.size) * (pitch_ + group_pitch_) + kMaxLanes;
}

PixelBox WindowTiles::part_of(const Tile& tile, const Layout& layout, float* image) {
  const Shape& strides = layout.strides;
  return {image + tile.image * strides[0] + tile.channel * strides[1] + tile.top * strides[2] +
              tile.left * strides[3],
          tile.rows,
          tile.columns,
          tile.channels,
          strides[2],
          strides[3],
          has_channels_last(layout) ? 1 : strides[1]};
}

void WindowTiles::read(const Tile& tile, const Layout& layout, float* source, float* scratch, float padding,
                       const ChannelNorm<float>& norm) const {
  const PixelKernels& kernels = pixel_kernels();
  const int64_t group = tile.channel / group_results_;
  const int64_t channels = (divide_up(tile.channel + tile.channels, group_results_) - group) * group_sources_;
  const int64_t height = rows_.extent(tile.rows);
  const int64_t width = columns_.extent(tile.columns);
  const int64_t full_width = columns_.extent(columns_.size);
  const PixelBox windows{scratch, height, width, slab_, full_width * pitch_, pitch_};
  const PixelBox copy = is_grouped() ? PixelBox{windows.at(height, 0), height,      width, channels,
                                                width * group_pitch_,  group_pitch_}
                                     : windows;

  // The part of the copy that lies inside the source.
  const int64_t top = tile.top / rows_.phases * rows_.advance + rows_.first;
  const int64_t left = tile.left / columns_.phases * columns_.advance + columns_.first;
  const int64_t above = std::clamp<int64_t>(-top, 0, height);
  const int64_t before = std::clamp<int64_t>(-left, 0, width);
  const int64_t rows = std::clamp(layout.shape[2] - top, above, height) - above;
  const int64_t columns = std::clamp(layout.shape[3] - left, before, width) - before;
  const auto pad = [&](int64_t row, int64_t column, int64_t down, int64_t across) {
    if (down > 0 && across > 0) kernels.fill(copy.part(row, column, down, across), padding);
  };
  pad(0, 0, above, width);
  pad(above, 0, rows, before);
  pad(above, before + columns, rows, width - before - columns);
  pad(above + rows, 0, height - above - rows, width);
  if (rows > 0 && columns > 0) {
    const Tile inside{tile.image, group * group_sources_, channels, top + above, left + before, rows,
                      columns};
    kernels.read(part_of(inside, layout, source), norm.from_channel(inside.channel),
                 copy.part(above, before, rows, columns));
  }
  if (!is_grouped()) return;
  // Each lane gets the channels of its own group, one after another, so they count as more taps.
  int32_t picks[kMostChannels];
  for (int64_t c = 0; c < slab_; ++c) {
    const int64_t own_group = (tile.channel + std::min(c, tile.channels - 1)) / group_results_;
    picks[c] = static_cast<int32_t>((own_group - group) * group_sources_);
  }
  kernels.spread(copy, picks, group_sources_, windows);
}

WindowTiles::Phase WindowTiles::phase(float* scratch, const PixelBox& result, int64_t top,
                                      int64_t left) const {
  PixelBox own = result.part(top, left, divide_up(result.rows - top, rows_.phases),
                             divide_up(result.columns - left, columns_.phases));
  own.row_stride *= rows_.phases;
  own.column_stride *= columns_.phases;
  PixelBox starts = own;
  starts.data = scratch;
  starts.row_stride = rows_.advance * columns_.extent(columns_.size) * pitch_;
  starts.column_stride = columns_.advance * pitch_;
  const int64_t i = top * std::min(columns_.phases, columns_.size) + left;
  const auto taps = std::span(taps_).subspan(phase_starts_[i], phase_starts_[i + 1] - phase_starts_[i]);
  return {{starts, taps, own}, top, left};
}

}  // namespace tachy::cpu
