#pragma once

#include <bit>

#include <tachy/kernels/cpu/images/normaliser.h>
#include <tachy/kernels/cpu/simd/batch_norm.h>
#include <tachy/kernels/cpu/simd/pixels.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

/// The rows of `all` from `first` on.
template <class T>
ChannelMatrices<T> rows_of(ChannelMatrices<T> all, int64_t first, int64_t count) {
  for (const T** operand : {&all.x, &all.incoming, &all.addend}) {
    if (*operand != nullptr) *operand += first * all.pitch;
  }
  all.rows = count;
  return all;
}

/// How a batch norm walks its operands. A row is the channels of one pixel.
struct ChannelRows {
  /// Elements per task of the thread pool.
  static constexpr int64_t kGrain = 1 << 15;

  explicit ChannelRows(const Layout& x)
      : channels(x.shape[1]),
        count(x.numel() / channels),
        plane(x.is_dense() && channels > 1 && compute_type(x.dtype) == DType::float32 ? count / x.shape[0]
                                                                                      : 1),
        per_block(rows_in(1 << 16)),
        blocks(divide_up(count, per_block)) {}

  /// A number of rows that has about that many elements, and is a power of two.
  int64_t rows_in(uint64_t elements) const {
    return std::clamp<int64_t>(std::bit_floor(elements / channels), kRowGroup, 512);
  }
  bool has_planes() const { return plane > 1; }
  int64_t size_of_block(int64_t block) const { return std::min(per_block, count - block * per_block); }
  int64_t place(int64_t row, int64_t c) const { return (row / plane * channels + c) * plane + row % plane; }

  /// The layouts that the kernels need for the operands.
  std::vector<Layout> layouts(const OpCall& call) const {
    std::vector<Layout> wanted = image_layouts(call, compute_type(call.inputs[0].dtype));
    for (Layout& x : wanted) x = has_planes() ? Layout::dense(x.shape, x.dtype) : x;
    return wanted;
  }

  template <class T>
  ChannelMatrices<T> matrices(const T* x, ChannelNorm<T> norm = {}, bool relu = false) const {
    const int64_t columns = has_planes() ? plane : channels;
    return {count * channels / columns, columns, columns, has_planes(), norm, relu, x, nullptr, nullptr};
  }

  /// Calls `task(part, its first element)` for parts that make up `all`, of at most `most` rows each.
  template <class T, class Task>
  void in_parts(const ChannelMatrices<T>& all, int64_t most, const Task& task) const {
    parallel_ranges(all.rows, round_up(divide_up(kGrain, all.columns), has_planes() ? 1 : most),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t row = begin; row < end;) {
                        const int64_t channel = has_planes() ? row % channels : 0;
                        ChannelMatrices<T> part =
                            rows_of(all, row, std::min(end - row, has_planes() ? channels - channel : most));
                        part.norm = all.norm.from_channel(channel);
                        task(part, row * all.columns);
                        row += part.rows;
                      }
                    });
  }

  /// Calls `task(rows, block, first row, first channel)` for parts of each block in order, with their
  /// channels last. A part of planes is a transposed copy.
  template <class T, class Task>
  void in_blocks(const ChannelMatrices<T>& all, int64_t most, const Task& task) const {
    const int64_t width = has_planes() ? kMaxLanes : channels;
    const int64_t grain = divide_up(kGrain, per_block * width);
    parallel_ranges(blocks * divide_up(channels, width), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t block = i % blocks;
        const int64_t last = block * per_block + size_of_block(block);
        for (int64_t row = block * per_block; row < last && !has_planes(); row += most)
          task(rows_of(all, row, std::min(most, last - row)), block, row, 0);
        if constexpr (std::is_same_v<T, float>) {
          if (has_planes()) in_transposed_parts(all, block, i / blocks * width, task);
        }
      }
    });
  }

  template <class Task>
  void in_transposed_parts(const ChannelMatrices<float>& all, int64_t block, int64_t channel,
                           const Task& task) const {
    constexpr int64_t kRows = 256;
    alignas(64) float copies[2][kRows * kMaxLanes];
    const int64_t width = std::min(kMaxLanes, channels - channel);
    const int64_t last = block * per_block + size_of_block(block);
    for (int64_t first = block * per_block; first < last; first += kRows) {
      const int64_t rows = std::min(kRows, last - first);
      const auto transposed = [&](const float* planes, float* copy) -> const float* {
        if (planes == nullptr) return nullptr;
        for (int64_t done = 0, run = 0; done < rows; done += run) {
          run = std::min(rows - done, plane - (first + done) % plane);
          pixel_kernels().read(
              {const_cast<float*>(planes) + place(first + done, channel), 1, run, width, run, 1, plane}, {},
              {copy + done * kMaxLanes, 1, run, width, 0, kMaxLanes});
        }
        return copy;
      };
      task(ChannelMatrices<float>{rows, width, kMaxLanes, false, all.norm.from_channel(channel), all.relu,
                                  transposed(all.x, copies[0]), transposed(all.incoming, copies[1]), nullptr},
           block, first, channel);
    }
  }

  int64_t channels;
  int64_t count;
  /// The pixels of an image in NCHW, and otherwise 1.
  int64_t plane;
  int64_t per_block;
  int64_t blocks;
};

}  // namespace tachy::cpu
