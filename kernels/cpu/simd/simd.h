#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>

#include <tachy/kernels/common/adam.h>
#include <tachy/kernels/cpu/product.h>
#include <tachy/kernels/cpu/simd/transforms.h>

// The float32 kernels of one instruction set. Each source in this folder is compiled once for each.
namespace tachy::cpu {

/// Floats in the widest vector.
inline constexpr int64_t kMaxLanes = 16;
/// Columns of the widest register tile.
inline constexpr int64_t kMaxColumns = 4 * kMaxLanes;
/// Floats in the stack buffer into which a product packs part of its right factor.
inline constexpr int64_t kPackedFloats = 128 * 64;

/// An argument whose element i is data[i & mask]. A scalar has a mask of 0, and kMaxLanes copies in `data`.
template <class T>
struct Stream {
  const T* data;
  int64_t mask;
};

/// An elementwise function. `out` may alias an argument, and unused arguments must still be readable.
template <class T>
using MapFunction = void (*)(const Stream<T>& a, const Stream<T>& b, const Stream<T>& c, T* out,
                             int64_t count);

struct MapKernels {
  /// Indexed by Fn; null for a function that has no vector form.
  std::array<MapFunction<float>, std::size(detail::kFunctions)> functions;
  void (*adam)(const kernels::AdamStep<float>& step, const float* gradient, float* weight, float* mean,
               float* square, int64_t count);
};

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

struct RandomKernels {
  /// Writes two words for each Philox block. `blocks` may be rounded up to a multiple of kMaxLanes.
  void (*philox)(uint64_t key, uint64_t draw, int64_t first_block, int64_t blocks, uint64_t* words);
  /// These two make two samples from each word.
  void (*uniform)(const uint64_t* words, float* out, int64_t count);
  void (*normal)(const uint64_t* words, float* out, int64_t count);
};

/// Matrix products. An element of the result has the same bits however the product is cut into blocks.
struct GemmKernels {
  int64_t lanes;
  /// The columns of a register tile. A panel is a strip of the right factor of this width.
  int64_t panel;
  /// How many columns `tiles` works on at a time.
  int64_t (*packed_columns)(const Product<float>&);
  /// Any product, with its epilogue.
  void (*tiles)(const Product<float>&);
  /// Dot products, for a thin result. The rows of a must be contiguous, and so must the columns of b
  /// unless it has at most kPackedFloats elements.
  void (*dots)(const Product<float>&);
  /// Computes the transposed product in tiles, for a result with fewer columns than lanes.
  void (*swapped)(const Product<float>&);
  /// Applies only the epilogue.
  void (*finish)(const Product<float>&);
};

/// Memory to prefetch. A product fetches `step` floats of each range after each register tile.
struct Prefetcher {
  struct Range {
    const float* next = nullptr;
    const float* end = nullptr;
    int64_t step = 0;
  };

  std::array<Range, 3> ranges;
};

/// c[i, j] = the sum over t of a[rows[i] + terms[t]] * b[t, j]. It works on whole tiles: `rows` and c must be
/// padded to a multiple of kRows, and b and c to whole vectors.
struct GatheredProduct {
  static constexpr int64_t kRows = 6;

  int64_t m;
  int64_t n;
  int64_t k;
  const float* a;
  const int64_t* rows;
  const int64_t* terms;
  /// The right factor, packed in panels of columns that start `b_panel` apart.
  const float* b;
  int64_t b_panel;
  float* c;
  int64_t c_stride;
  bool accumulates = false;
  /// Whether each element of a and b is a pair of bfloat16, and a term their dot product.
  bool pairs = false;
  Prefetcher* ahead = nullptr;
};

struct GatheredKernels {
  int64_t panel;
  void (*multiply)(const GatheredProduct&);
  /// Copies a matrix whose rows are `stride` apart into the panels of a right factor.
  void (*pack)(const float* from, int64_t stride, int64_t rows, int64_t columns, float* to,
               int64_t panel_stride);
  /// Rounds x[i] and x[i + pair_offset] to a pair of bfloat16 at out[i], which may be x[i].
  void (*pair)(const float* x, int64_t pair_offset, int64_t count, float* out);
  /// Whether the CPU has a bfloat16 dot-product instruction. If not, it is emulated.
  bool (*has_pair_dot)();
};

struct Simd {
  std::string_view name;
  const MapKernels* map;
  const ReduceKernels* reduce;
  const RandomKernels* random;
  const GemmKernels* gemm;
  const GatheredKernels* gathered;
  const WinogradKernels* winograd;
};

/// The instruction set in use.
const Simd& simd();

#ifdef __x86_64__
template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Loops& loops) {
  Loops own = loops;  // no store can alias a local copy, so its captures stay in registers
  own();
}
#endif

/// Runs `loops`, auto-vectorised for AVX2 if the instruction set in use includes it. It suits memory-bound
/// work, and changes no bit.
template <class Loops>
void with_wide_vectors(const Loops& loops) {
#ifdef __x86_64__
  if (simd().gemm->lanes >= 8) return with_avx2(loops);
#endif
  loops();
}

}  // namespace tachy::cpu
