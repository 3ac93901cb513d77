#pragma once

#include <array>

#include <tachy/kernels/cpu/simd/simd.h>

// Transposed copies, in registers.
namespace tachy::cpu {

/// Copies `height` rows of `width` elements into `width` rows of `height`. The strides are those of the rows.
/// It returns false, and copies nothing, if the matrix is too narrow for vectors.
using Transpose = bool (*)(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t height,
                           int64_t width);

struct TransposeKernels {
  /// For elements of 1, 2, 4 and 8 bytes.
  std::array<Transpose, 4> by_size;
};

const TransposeKernels& transpose_kernels();

}  // namespace tachy::cpu
