// Windows that slide over a tile. Their taps are a table, so one kernel serves every size, stride and
// dilation.

#include <tachy/kernels/cpu/simd/windows.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/transforms-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

/// Independent sums at a time. They hide the latency of an FMA, and their addresses fit in registers.
constexpr int kWindowSums = 9;

/// Consecutive windows of a grid, which may lie in several rows. The last block repeats the last window.
template <int kCount>
struct WindowBlock {
  HWY_INLINE explicit WindowBlock(const WindowGrid& given) : grid(given) {}

  /// Moves to the next block, and returns false if there is none.
  HWY_INLINE bool advance() {
    if (left <= 0) return false;
    if (column + kCount <= grid.result.columns) {
      const float* first_in = grid.starts.at(row, column);
      float* first_out = grid.result.at(row, column);
      unrolled<kCount>([&](auto k) TACHY_INLINED {
        place(k, row, column + k, first_in + k * grid.starts.column_stride,
              first_out + k * grid.result.column_stride);
      });
      column += kCount;
      if (column == grid.result.columns) column = 0, ++row;
    } else {
      unrolled<kCount>([&](auto k) TACHY_INLINED {
        place(k, row, column, grid.starts.at(row, column), grid.result.at(row, column));
        if (k + 1 < left && ++column == grid.result.columns) column = 0, ++row;
      });
    }
    left -= kCount;
    return true;
  }

  HWY_INLINE void place(int k, int64_t i, int64_t j, const float* window, float* result) {
    rows[k] = i;
    columns[k] = j;
    in[k] = window;
    out[k] = result;
  }

  const WindowGrid grid;
  int64_t left = grid.result.rows * grid.result.columns;
  /// The first window of the next block.
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows[kCount];
  int64_t columns[kCount];
  const float* in[kCount];
  float* out[kCount];
};

template <int kCount>
HWY_NOINLINE void sum_blocks(const WindowGrid& grid, const float* weights, float divisor) {
  const int64_t channels = grid.result.channels;
  for (WindowBlock<kCount> block(grid); block.advance();) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      V sums[kCount];
      unrolled<kCount>([&](auto k) TACHY_INLINED { sums[k] = zero(); });
      for (const WindowTap& tap : block.grid.taps) {
        const V weight = load(weights + c + tap.key);
        int64_t at = c + tap.offset;
        asm("" : "+r"(at));  // one index for all windows
        unrolled<kCount>([&](auto k)
                             TACHY_INLINED { sums[k] = MulAdd(weight, load(block.in[k] + at), sums[k]); });
      }
      if (divisor != 1)
        unrolled<kCount>([&](auto k) TACHY_INLINED { sums[k] = Div(sums[k], splat(divisor)); });
      if (c + kLanes <= channels) {
        unrolled<kCount>([&](auto k) TACHY_INLINED { store(sums[k], block.out[k] + c); });
      } else {
        unrolled<kCount>([&](auto k) TACHY_INLINED { store(sums[k], block.out[k] + c, channels - c); });
      }
    }
  }
}

// Down a strip that is one block wide, the rows that windows share stay in the first-level cache.
void window_sums(const WindowGrid& grid, const float* weights, float divisor) {
  const int64_t rows = grid.result.rows;
  const int64_t width = rows > 2 ? kWindowSums : grid.result.columns;
  for (int64_t left = 0; left < grid.result.columns; left += width) {
    const int64_t columns = std::min(width, grid.result.columns - left);
    const WindowGrid strip{grid.starts.part(0, left, rows, columns), grid.taps,
                           grid.result.part(0, left, rows, columns)};
    (rows * columns < 3 ? sum_blocks<1> : sum_blocks<kWindowSums>)(strip, weights, divisor);
  }
}

void window_products(const WindowGrid& given, float* totals) {
  const WindowGrid grid = given;
  for (int64_t c = 0; c < grid.result.channels; c += kLanes) {
    for (size_t first = 0; first < grid.taps.size(); first += kWindowSums) {
      V sums[kWindowSums];
      const float* in[kWindowSums];
      unrolled<kWindowSums>([&](auto k) TACHY_INLINED {
        sums[k] = zero();
        in[k] = grid.starts.data + c + grid.taps[std::min(first + k, grid.taps.size() - 1)].offset;
      });
      for (int64_t i = 0; i < grid.result.rows; ++i) {
        const float* results = grid.result.at(i, 0) + c;
        int64_t at = i * grid.starts.row_stride;
        for (int64_t j = 0; j < grid.result.columns; ++j, at += grid.starts.column_stride) {
          asm("" : "+r"(at));  // one index for all taps
          const V y = load(results + j * grid.result.column_stride);
          unrolled<kWindowSums>([&](auto k)
                                    TACHY_INLINED { sums[k] = MulAdd(y, load(in[k] + at), sums[k]); });
        }
      }
      unrolled<kWindowSums>([&](auto k) TACHY_INLINED {
        if (first + k >= grid.taps.size()) return;
        float* total = totals + c + grid.taps[first + k].key;
        store(Add(load(total), sums[k]), total);
      });
    }
  }
}

constexpr int kPooledAtOnce = 4;

void window_maxima(const WindowGrid& grid, const GridPosition& corners, const PixelBox& positions) {
  const int64_t channels = grid.result.channels;
  for (WindowBlock<kPooledAtOnce> block(grid); block.advance();) {
    float corner[kPooledAtOnce];
    float first_inside[kPooledAtOnce];
    float* out[kPooledAtOnce];
    unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED {
      const int64_t top = (corners.top + block.rows[k] * corners.row_step) * corners.plane_width;
      const int64_t left = corners.left + block.columns[k] * corners.column_step;
      corner[k] = static_cast<float>(top + left);
      first_inside[k] = static_cast<float>(std::max<int64_t>(top, 0) + std::max<int64_t>(left, 0));
      out[k] = positions.at(block.rows[k], block.columns[k]);
    });
    for (int64_t c = 0; c < channels; c += kLanes) {
      V best[kPooledAtOnce];
      V shift[kPooledAtOnce];
      unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED { best[k] = splat(-kInfinity), shift[k] = zero(); });
      for (const WindowTap& tap : block.grid.taps) {
        const V own_shift = ConvertTo(kFloats, Set(kInts, tap.key));
        unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED {
          const V x = load(block.in[k] + c + tap.offset);
          const auto wins = Or(Gt(x, best[k]), IsNaN(x));
          best[k] = IfThenElse(wins, x, best[k]);
          shift[k] = IfThenElse(wins, own_shift, shift[k]);
        });
      }
      // Minus infinity never wins, since it is also the padding. A window of nothing else gives its first
      // pixel.
      const int64_t count = std::min(kLanes, channels - c);
      unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED {
        store(best[k], block.out[k] + c, count);
        store(Max(Add(splat(corner[k]), shift[k]), splat(first_inside[k])), out[k] + c, count);
      });
    }
  }
}

void route_windows(const WindowGrid& grid, const GridPosition& results, int64_t distance) {
  const int64_t channels = grid.result.channels;
  for (WindowBlock<kPooledAtOnce> block(grid); block.advance();) {
    V own[kPooledAtOnce];
    unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED {
      own[k] =
          splat(static_cast<float>((results.top + block.rows[k] * results.row_step) * results.plane_width +
                                   results.left + block.columns[k] * results.column_step));
    });
    for (int64_t c = 0; c < channels; c += kLanes) {
      V sums[kPooledAtOnce];
      unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED { sums[k] = zero(); });
      for (const WindowTap& tap : block.grid.taps) {
        unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED {
          const float* in = block.in[k] + c + tap.offset;
          sums[k] = Add(sums[k], IfThenElseZero(Eq(load(in + distance), own[k]), load(in)));
        });
      }
      const int64_t count = std::min(kLanes, channels - c);
      unrolled<kPooledAtOnce>([&](auto k) TACHY_INLINED { store(sums[k], block.out[k] + c, count); });
    }
  }
}

void finish_windows(const PixelBox& target, const WindowEpilogue& given) {
  const PixelBox result = target;
  const WindowEpilogue steps = given;
  for (int64_t i = 0; i < result.rows; ++i) {
    for (int64_t j = 0; j < result.columns; ++j) {
      for_each_vector(0, result.channels, [&](int64_t c, auto... part) TACHY_INLINED {
        V y = load(result.at(i, j) + c, part...);
        if (steps.bias != nullptr) y = Add(y, load(steps.bias + c, part...));
        if (steps.addend.data != nullptr) y = Add(y, load(steps.addend.at(i, j) + c, part...));
        if (steps.norm) y = VectorNorm(steps.norm, c, part...)(y);
        store(steps.relu ? relu(y) : y, result.at(i, j) + c, part...);
      });
    }
  }
}

/// Calls `body(column, count, first, second)` for each vector of a row of `width` results. The last two
/// counts are those of the two vectors of pixels that it stands for. The last vector overlaps the one before
/// it.
template <class Body>
HWY_INLINE void along_halved_row(int64_t width, const Body& body) {
  if (width < kLanes)
    return body(0, width, std::min(2 * width, kLanes), std::max<int64_t>(2 * width - kLanes, 0));
  for (int64_t j = 0; j < width; j += kLanes) body(std::min(j, width - kLanes), kLanes, kLanes, kLanes);
}

void halve_rows(const float* large, int64_t rows, int64_t width, float* small) {
  for (int64_t i = 0; i < rows; ++i) {
    along_halved_row(width, [&](int64_t j, int64_t count, int64_t first, int64_t second) TACHY_INLINED {
      V sum = zero();
      unrolled<2>([&](auto row) TACHY_INLINED {
        const float* from = large + (2 * i + row) * 2 * width + 2 * j;
        const V low = load(from, first);
        const V high = load(from + first, second);
        sum = MulAdd(splat(0.25F), odds(low, high), MulAdd(splat(0.25F), evens(low, high), sum));
      });
      store(sum, small + i * width + j, count);
    });
  }
}

void double_rows(const float* small, int64_t rows, int64_t width, float* large) {
  const auto halves = ShiftRight<1>(Iota(kInts, 0));
  const auto low = IndicesFromVec(kFloats, halves);
  const auto high = IndicesFromVec(kFloats, Add(halves, Set(kInts, kLanes / 2)));
  for (int64_t i = 0; i < rows; ++i) {
    along_halved_row(width, [&](int64_t j, int64_t count, int64_t first, int64_t second) TACHY_INLINED {
      const V share = MulAdd(splat(0.25F), load(small + i * width + j, count), zero());
      unrolled<2>([&](auto row) TACHY_INLINED {
        float* to = large + (2 * i + row) * 2 * width + 2 * j;
        store(TableLookupLanes(share, low), to, first);
        store(TableLookupLanes(share, high), to + first, second);
      });
    });
  }
}

}  // namespace

const WindowKernels kWindowKernels{window_sums,    window_products, window_maxima, route_windows,
                                   finish_windows, halve_rows,      double_rows};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(WindowKernels, window_kernels, kWindowKernels)
#endif
