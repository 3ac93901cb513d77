#pragma once

#include <vector>

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/windows.h>
#include <tachy/kernels/cpu/thread_pool.h>

// What pooling and depthwise convolutions share. The result is cut into tiles of some rows, columns and
// channels. The pixels that a tile's windows cover are copied, with their padding, to scratch memory.
namespace tachy::cpu {

/// `image` itself if it is float32 and tiles can be copied from it, and otherwise a layout that is so.
Layout tileable(const Layout& image);

/// The windows that relate a source to a result.
struct SlidingWindow {
  Size2 size;
  Size2 stride;
  Size2 padding;
  Size2 dilation = 1;
  /// Whether the result is the image that the windows slide over, as in a gradient. Each of its pixels then
  /// gathers from the windows that cover it.
  bool is_reversed = false;
  /// The channels of a group in the source and in the result.
  int64_t group_sources = 1;
  int64_t group_results = 1;
};

class WindowTiles {
 public:
  /// The most channels in a tile.
  static constexpr int64_t kMostChannels = 256;

  struct Tile {
    int64_t image;
    int64_t channel, channels;
    int64_t top, left, rows, columns;
  };

  /// The grid of one phase of the stride, and its first pixel in the tile.
  struct Phase {
    WindowGrid grid;
    int64_t top, left;
  };

  /// Whether the source of a tile has a moderate size.
  static bool fit(const SlidingWindow& window, const Shape& result);

  /// Tap (row, column) of source channel r of the group gets the key (r, row, column) . key_strides.
  WindowTiles(const SlidingWindow& window, const Layout& source, const Layout& result,
              const Shape& key_strides);

  /// A tile is an area of an image in a slab of channels. The areas do not depend on layouts or threads.
  int64_t areas() const { return batch_ * rows_.pieces * columns_.pieces; }
  int64_t slabs() const { return divide_up(channels_, slab_); }
  Tile tile(int64_t area, int64_t slab) const;

  /// Floats of scratch memory for read(), and for result_tile().
  int64_t source_floats() const;
  int64_t result_floats() const { return rows_.size * columns_.size * result_pitch_; }
  /// How many threads should work, each with scratch memory of its own.
  int64_t threads() const { return threads_; }

  /// Calls `task(thread, i)` for each i below `count`, in one range for each thread.
  template <class Task>
  void share(int64_t count, const Task& task) const {
    parallel_for(threads_, [&](int64_t thread) {
      for (int64_t i = count * thread / threads_; i < count * (thread + 1) / threads_; ++i) task(thread, i);
    });
  }
  /// Calls `task(thread, tile)` for each tile, in the order of memory.
  template <class Task>
  void for_each(const Task& task) const {
    share(areas() * slabs(), [&](int64_t thread, int64_t i) { task(thread, tile_in_order(i)); });
  }

  /// Copies what the tile's windows cover in `source` to `scratch`, with `padding` beyond the edges.
  void read(const Tile& tile, const Layout& layout, float* source, float* scratch, float padding = 0,
            const ChannelNorm<float>& norm = {}) const;
  /// The tile's part of an image that is shaped as the result.
  static PixelBox part_of(const Tile& tile, const Layout& layout, float* image);
  /// Room for the tile's results in `scratch`.
  PixelBox result_tile(const Tile& tile, float* scratch) const {
    return {scratch, tile.rows, tile.columns, tile.channels, tile.columns * result_pitch_, result_pitch_};
  }
  /// Calls `compute(box)` to fill the tile's part of `image`: in place if its channels are last, and
  /// otherwise through `scratch`.
  template <class Compute>
  void write(const Tile& tile, const Layout& layout, float* image, float* scratch,
             const Compute& compute) const {
    const PixelBox part = part_of(tile, layout, image);
    if (part.channel_stride == 1) return compute(part);
    compute(result_tile(tile, scratch));
    pixel_kernels().write(result_tile(tile, scratch), part);
  }

  /// Calls `task(Phase)` for the windows of `result` in what read() has left at `scratch`. Reversed windows
  /// have one phase for each position within a stride, and others just one.
  template <class Task>
  void for_each_phase(float* scratch, const PixelBox& result, const Task& task) const {
    for (int64_t top = 0; top < std::min(rows_.phases, result.rows); ++top) {
      for (int64_t left = 0; left < std::min(columns_.phases, result.columns); ++left)
        task(phase(scratch, result, top, left));
    }
  }

 private:
  /// How one axis is cut. A step is `phases` results, and `advance` pixels of the source.
  struct Axis {
    Axis(const SlidingWindow& window, int64_t Size2::*side, int64_t result_length);
    /// Where a tap of the first step lies in the source, if that phase has the tap.
    std::optional<int64_t> source_of(int64_t phase, int64_t tap) const;
    /// The source pixels for that many results.
    int64_t extent(int64_t results) const { return (divide_up(results, phases) - 1) * advance + reach; }
    int64_t room() const { return std::max(extent(size), size); }
    /// Cuts the axis into equal pieces that need about that much room, unless they would overlap too much.
    void cut(int64_t wanted_room);

    int64_t length, taps, padding, dilation;
    bool is_reversed;
    int64_t phases, advance;
    /// The first source pixel of the first step, and how many it covers.
    int64_t first = 0;
    int64_t reach = 1;
    int64_t size = 0;
    int64_t pieces = 0;
  };

  static void cut(Axis& rows, Axis& columns);
  Tile tile_in_order(int64_t i) const;
  Phase phase(float* scratch, const PixelBox& result, int64_t top, int64_t left) const;
  bool is_grouped() const { return group_sources_ > 1 || group_results_ > 1; }

  Axis rows_, columns_;
  int64_t batch_, channels_;
  int64_t group_sources_, group_results_;
  bool has_planes_;
  int64_t slab_;
  int64_t threads_;
  /// Floats between the pixels of the copy that windows read, of a group's copy before it, and of results.
  int64_t pitch_, group_pitch_, result_pitch_;
  /// The taps of all phases, and where those of each start.
  std::vector<WindowTap> taps_;
  std::vector<size_t> phase_starts_;
};

}  // namespace tachy::cpu
