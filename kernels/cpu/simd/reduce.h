#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

// Reductions and norms of dense rows.
namespace tachy::cpu {

/// Reductions of one row, and of each column of a matrix. The input must not be empty.
struct FoldKernels {
  float (*row)(const float* x, int64_t count);
  void (*columns)(const float* x, int64_t rows, int64_t stride, int64_t columns, float* out);
};

/// Dense rows to normalise.
struct NormRows {
  int64_t count;
  int64_t size;
  double epsilon;
  /// True for layer norm, and false for RMS norm.
  bool subtracts_mean;
};

struct ReduceKernels {
  /// `third` is the bias, or for norm_grad the gradient of the result.
  using Norm = void (*)(const float* x, const float* weight, const float* third, NormRows rows, float* out);

  FoldKernels sum, max, min;
  Norm norm, norm_grad;
};

const ReduceKernels& reduce_kernels();

}  // namespace tachy::cpu
