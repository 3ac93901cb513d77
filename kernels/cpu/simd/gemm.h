#pragma once

#include <tachy/kernels/cpu/product.h>
#include <tachy/kernels/cpu/simd/simd.h>

// Dense matrix products.
namespace tachy::cpu {

/// Floats in the stack buffer into which a product packs part of its right factor.
inline constexpr int64_t kPackedFloats = 128 * 64;

/// Matrix products. An element of the result has the same bits however the product is cut into blocks.
struct GemmKernels {
  /// The floats that pack() needs for a right factor of `k` rows and `n` columns.
  int64_t packed_floats(int64_t k, int64_t n) const { return (n + panel - 1) / panel * panel * k; }
  /// The right factor of `k` rows that pack() wrote: whole panels, each dense, one after another.
  Matrix<float> packed(const float* data, int64_t k) const { return {data, panel, k, true}; }

  int64_t lanes;
  /// The columns of a register tile. A panel is a strip of the right factor of this width.
  int64_t panel;
  /// Copies a right factor into panels. `tiles` gives the same bits with it, and does not pack it again.
  void (*pack)(const Matrix<float>& b, int64_t k, int64_t n, float* out);
  /// Any product, with its epilogue. It alone can read a packed factor.
  void (*tiles)(const Product<float>&);
  /// Dot products, for a thin result. The rows of a must be contiguous, and so must the columns of b
  /// unless it has at most kPackedFloats elements.
  void (*dots)(const Product<float>&);
  /// Computes the transposed product in tiles, for a result with at most kMaxColumns columns.
  void (*swapped)(const Product<float>&);
  /// Applies only the epilogue.
  void (*finish)(const Product<float>&);
};

const GemmKernels& gemm_kernels();

}  // namespace tachy::cpu
