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
inline constexpr int64_t kMostLanes = 16;
/// Columns of the widest register tile.
inline constexpr int64_t kMostColumns = 4 * kMostLanes;
/// The room that a product has, on the stack, for a part of its right factor.
inline constexpr int64_t kPackedFloats = 128 * 64;

/// Element i is data[i & mask]. With a mask of 0, `data` holds one value kMostLanes times.
template <class T>
struct Stream {
  const T* data;
  int64_t mask;
};

/// `out` may be one of the arguments. Those beyond the function's arity must be readable.
template <class T>
using MapFunction = void (*)(const Stream<T>& a, const Stream<T>& b, const Stream<T>& c, T* out,
                             int64_t count);

struct MapKernels {
  /// By Fn; null where there is no vector form.
  std::array<MapFunction<float>, std::size(detail::kFunctions)> functions;
  void (*adam)(const kernels::AdamStep<float>& step, const float* gradient, float* weight, float* mean,
               float* square, int64_t count);
};

/// Both need at least one row, and one element in it.
struct FoldKernels {
  float (*row)(const float* x, int64_t count);
  void (*columns)(const float* x, int64_t rows, int64_t stride, int64_t columns, float* out);
};

/// Dense rows to normalise.
struct NormRows {
  int64_t count;
  int64_t size;
  double epsilon;
  /// Whether the mean is subtracted, as in layer norm and not in RMS norm.
  bool centres;
};

struct ReduceKernels {
  /// `third` is the bias, or for norm_grad the gradient of the result.
  using Norm = void (*)(const float* x, const float* weight, const float* third, NormRows rows, float* out);

  FoldKernels sum, max, min;
  Norm norm, norm_grad;
};

struct RandomKernels {
  /// Two words for each block. It writes on to a multiple of kMostLanes blocks.
  void (*philox)(uint64_t key, uint64_t draw, int64_t first_block, int64_t blocks, uint64_t* words);
  /// Two values from each word.
  void (*uniform)(const uint64_t* words, float* out, int64_t count);
  void (*normal)(const uint64_t* words, float* out, int64_t count);
};

/// An element of a result does not depend on which block of it is asked for.
struct GemmKernels {
  int64_t lanes;
  /// The columns of a register tile.
  int64_t panel;
  /// How many columns `tiles` works on at a time.
  int64_t (*packed_columns)(const Product<float>&);
  /// Any product, with its epilogue.
  void (*tiles)(const Product<float>&);
  /// For a result with few rows or columns. The rows of a must be contiguous, and so must the columns of b
  /// unless it has at most kPackedFloats elements.
  void (*dots)(const Product<float>&);
  /// For fewer columns than lanes: the transposed product, in tiles.
  void (*swapped)(const Product<float>&);
  /// The epilogue alone.
  void (*finish)(const Product<float>&);
};

/// Memory that is wanted soon. Products fetch a few lines of it after each tile, while the bus is idle.
struct Lookahead {
  struct Range {
    const float* next = nullptr;
    const float* end = nullptr;
    int64_t step = 0;
  };

  std::array<Range, 3> ranges;
};

/// c[i, j] = the sum over t of a[rows[i] + terms[t]] * b[t, j]. It works on whole tiles: `rows` and c must go
/// on to a multiple of kRows, and b and c to whole vectors.
struct GatheredProduct {
  static constexpr int64_t kRows = 6;

  int64_t m;
  int64_t n;
  int64_t k;
  const float* a;
  const int64_t* rows;
  const int64_t* terms;
  /// In panels of columns, which start `b_panel` apart.
  const float* b;
  int64_t b_panel;
  float* c;
  int64_t c_stride;
  bool accumulates = false;
  /// Whether each element of a and b is a pair of bfloat16, and a term their dot product.
  bool pairs = false;
  Lookahead* ahead = nullptr;
};

struct GatheredKernels {
  int64_t panel;
  void (*multiply)(const GatheredProduct&);
  /// Copies a matrix whose rows are `stride` apart into the panels of a right factor.
  void (*pack)(const float* from, int64_t stride, int64_t rows, int64_t columns, float* to,
               int64_t panel_stride);
  /// Rounds x[i] and x[i + twin] to a pair of bfloat16 at out[i], which may be x[i].
  void (*pair)(const float* x, int64_t twin, int64_t count, float* out);
  /// Whether the CPU has an instruction for the dot product of pairs. If not, it is emulated.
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

/// One table for each instruction set that select.cpp names, or null if the build lacks it.
template <class Table>
using PerTarget = std::array<const Table*, 5>;
#define TACHY_PER_TARGET(table)                                                                     \
  {                                                                                                 \
    HWY_CHOOSE_AVX3(table), HWY_CHOOSE_AVX2(table), HWY_CHOOSE_SSE4(table), HWY_CHOOSE_NEON(table), \
        HWY_CHOOSE_FALLBACK(table)                                                                  \
  }

extern const PerTarget<MapKernels> kMapKernels;
extern const PerTarget<ReduceKernels> kReduceKernels;
extern const PerTarget<RandomKernels> kRandomKernels;
extern const PerTarget<GemmKernels> kGemmKernels;
extern const PerTarget<GatheredKernels> kGatheredKernels;
extern const PerTarget<WinogradKernels> kWinogradKernels;

}  // namespace tachy::cpu
