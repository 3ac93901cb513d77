#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

// Kernels that compare each element of a short row with every other: of a second row, or of its own.
namespace tachy::cpu {

/// The longest row that QuantileKernels::argsort takes.
inline constexpr int64_t kMaxRankedLength = 256;

struct QuantileKernels {
  /// Returns one row's mean quantile Huber loss, and writes its `slopes` by the `count` quantiles. Each
  /// quantile has its fraction in `midpoints`.
  float (*huber)(const float* quantiles, const float* midpoints, int64_t count, const float* targets,
                 int64_t target_count, float* slopes);
  /// Writes the first `count` indices of each row's sorted order, as SortAttrs defines it.
  void (*argsort)(const float* values, int64_t rows, int64_t length, bool descending, int64_t* indices,
                  int64_t count);
};

const QuantileKernels& quantile_kernels();

}  // namespace tachy::cpu
