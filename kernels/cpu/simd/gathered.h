#pragma once

#include <array>

#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/simd/transforms.h>

// The indirect matrix product of the convolutions.
namespace tachy::cpu {

/// Memory to prefetch. A product fetches `step` floats of each range after each kRows by kMaxColumns of its
/// result.
struct Prefetcher {
  struct Range {
    Range() = default;
    /// `runs` runs of `size` floats that start `stride` apart, to be fetched in `steps` parts.
    Range(const float* start, int64_t size, int64_t steps, int64_t runs = 1, int64_t stride = 0)
        : next(start),
          left(size),
          step((runs * size + steps * kMaxLanes - 1) / (steps * kMaxLanes) * kMaxLanes),
          later_runs(runs - 1),
          length(size),
          gap(stride - size) {}

    const float* next = nullptr;
    /// What is left of the current run.
    int64_t left = 0;
    int64_t step = 0;
    int64_t later_runs = 0;
    int64_t length = 0;
    int64_t gap = 0;
  };

  std::array<Range, 3> ranges;
};

/// c[places[i] + j] = the sum over t of a[rows[i] + terms[t]] * b[t, j]. The rows of b must be padded to
/// whole vectors.
struct GatheredProduct {
  /// The rows of a register tile.
  static constexpr int64_t kRows = 6;

  int64_t m;
  int64_t n;
  int64_t k;
  const float* a;
  const int64_t* rows;
  const int64_t* terms;
  /// The right factor, in panels of columns that start `b_panel` apart, with rows `b_stride` apart.
  const float* b;
  int64_t b_panel;
  int64_t b_stride;
  /// The result, and the ops that finish it.
  ImageSink c;
  const int64_t* places;
  bool accumulates = false;
  /// Whether each element of a and b is a pair of bfloat16, and a term their dot product.
  bool pairs = false;
  /// Whether b is too large for the cache, and so worth prefetching.
  bool streams_b = false;
  Prefetcher* ahead = nullptr;
};

struct GatheredKernels {
  int64_t panel;
  void (*multiply)(const GatheredProduct&);
  /// to[i * to_stride + j] = from[i * from_stride + j], for `rows` of i and `columns` of j.
  void (*copy)(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride);
  /// Likewise, to[j * to_stride + i] = from[i * from_stride + j].
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                    int64_t to_stride);
  /// Rounds x[i] and x[i + pair_offset] to a pair of bfloat16 at out[i], which may be x[i].
  void (*pair)(const float* x, int64_t pair_offset, int64_t count, float* out);
  /// Whether the CPU has a bfloat16 dot-product instruction. If not, it is emulated.
  bool (*has_pair_dot)();
};

const GatheredKernels& gathered_kernels();

}  // namespace tachy::cpu
