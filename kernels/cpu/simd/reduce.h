#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

// Sums, maxima and minima of rows and of columns.
namespace tachy::cpu {

/// `count` sequences of `size` terms. Either the terms of a sequence (a row) are adjacent, or the sequences
/// (columns) are, and `stride` is the other distance.
struct FoldExtent {
  int64_t count;
  int64_t size;
  int64_t stride;
};

/// Each kernel writes one result for each sequence. It deals the terms in turn to a number of partial
/// results, its ways, and combines those pairwise. With the same ways, rows and columns give the same bits.
struct FoldKernels {
  /// The ways of `rows`. Those of `columns` are these, or 1.
  int64_t lanes;
  void (*rows)(const void* x, FoldExtent extent, void* out);
  void (*columns)(const void* x, FoldExtent extent, int64_t ways, void* out);
};

/// All read float32. `squares` sums them and writes them in float64.
struct ReduceKernels {
  FoldKernels sum, max, min, squares;
};

const ReduceKernels& reduce_kernels();

}  // namespace tachy::cpu
