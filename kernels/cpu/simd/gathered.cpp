// The products inside convolutions, whose left factor is read through tables of offsets.

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include <utility>

#include <tachy/kernels/cpu/product.h>
#include <tachy/kernels/cpu/simd/gathered.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/gathered.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/pack-inl.h>
#include <tachy/kernels/cpu/simd/transforms-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRows = GatheredProduct::kRows;
/// The rows of the tiles that end a product.
constexpr int kFewRows = 4;
constexpr int64_t kLine = 16;

// dot() adds the products of the halves of a and b, as paired() makes them. Inline assembly avoids
// compiling extra Highway targets for these two instructions.
#undef TACHY_HAS_PAIR_DOT
#define TACHY_HAS_PAIR_DOT (HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64))
#if HWY_TARGET == HWY_AVX3
bool has_pair_dot() { return __builtin_cpu_supports("avx512bf16") != 0; }
HWY_INLINE V dot(V a, V b, V sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#elif TACHY_HAS_PAIR_DOT
bool has_pair_dot() { return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0; }
HWY_INLINE V dot(V a, V b, V sum) {
  asm(".arch armv8.6-a+crypto+bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
  return sum;
}
#else
bool has_pair_dot() { return false; }
#endif

// Multiply-add policies. A tile makes kPasses passes over k, each on its own part() of both factors.
struct Plain {
  static constexpr int kPasses = 1;
  static HWY_INLINE V part(V x, int /*pass*/) { return x; }
  static HWY_INLINE V add(V a, V b, V sum) { return MulAdd(a, b, sum); }
};

struct EmulatedPairs : Plain {
  static constexpr int kPasses = 2;
  static HWY_INLINE V part(V x, int pass) {
    const auto bits = BitCast(kInts, x);
    return BitCast(kFloats, pass == 0 ? And(bits, Set(kInts, -0x10000)) : ShiftLeft<16>(bits));
  }
};

#if TACHY_HAS_PAIR_DOT
struct Pairs : Plain {
  static HWY_INLINE V add(V a, V b, V sum) { return dot(a, b, sum); }
};
#endif

/// A register tile of a product. Rows beyond the product's end repeat its last.
struct GatheredTile {
  int64_t row;
  int64_t column;
  /// The tile's columns of b.
  const float* b;
  /// What to prefetch, and the floats by which that advances with each term.
  const float* next_b;
  int64_t pace;
};

template <class Terms, int kHigh, int kWidth>
HWY_NOINLINE void run_tile(const GatheredProduct& p, const GatheredTile& tile) {
  V sums[kHigh][kWidth];
  const float* left[kHigh];
  float* c[kHigh];
  unrolled<kHigh>([&](auto r) TACHY_INLINED {
    const int64_t row = std::min(tile.row + r, p.m - 1);
    left[r] = p.a + p.rows[row];
    asm("" : "+r"(left[r]));  // or the compiler adds the two offsets for each load
    c[r] = p.c.pixels + p.places[row] + tile.column;
    unrolled<kWidth>([&](auto v) TACHY_INLINED {
      sums[r][v] = zero();
      if (v * kLanes % kLine == 0) __builtin_prefetch(c[r] + v * kLanes, 1);
    });
  });
  unrolled<Terms::kPasses>([&](auto pass) TACHY_INLINED {
    const float* b = tile.b;
    const float* next_b = tile.next_b;
#pragma GCC unroll 2
    for (const int64_t *term = p.terms, *end = term + p.k; term != end;
         ++term, b += p.b_stride, next_b += tile.pace) {
      const int64_t offset = *term;
      __builtin_prefetch(next_b, 0, 2);
      V right[kWidth];
      unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = Terms::part(load(b + v * kLanes), pass); });
      unrolled<kHigh>([&](auto r) TACHY_INLINED {
        const V factor = Terms::part(splat(left[r][offset]), pass);
        unrolled<kWidth>([&](auto v)
                             TACHY_INLINED { sums[r][v] = Terms::add(factor, right[v], sums[r][v]); });
      });
    }
  });
  const auto for_each_sum = [&](const auto& visit) TACHY_INLINED {
    unrolled<kHigh>([&](auto r) TACHY_INLINED {
      unrolled<kWidth - 1>([&](auto v) TACHY_INLINED { visit(sums[r][v], c[r] + v * kLanes); });
    });
    constexpr int64_t kLast = (kWidth - 1) * kLanes;
    if (const int64_t count = p.n - tile.column - kLast; count < kLanes) {
      unrolled<kHigh>([&](auto r) TACHY_INLINED { visit(sums[r][kWidth - 1], c[r] + kLast, count); });
    } else {
      unrolled<kHigh>([&](auto r) TACHY_INLINED { visit(sums[r][kWidth - 1], c[r] + kLast); });
    }
  };
  if (p.accumulates)
    for_each_sum([](V& sum, const float* at, auto... part)
                     TACHY_INLINED { sum = Add(sum, load(at, part...)); });
  for_each_sum([](const V& sum, float* at, auto... part) TACHY_INLINED { store(sum, at, part...); });
}

template <class Terms, int kHigh, int... kWidths>
constexpr auto tiles_by_width(std::integer_sequence<int, kWidths...>) {
  return std::array{run_tile<Terms, kHigh, kWidths + 1>...};
}

template <class Terms, int kHigh = kRows>
constexpr auto kTiles = tiles_by_width<Terms, kHigh>(std::make_integer_sequence<int, kVectors>());

/// Applies the fused ops to `rows` rows of a tile that has just been stored.
HWY_NOINLINE void finish_tile(const GatheredProduct& p, const GatheredTile& tile, int64_t rows) {
  const ImageSink sink = p.c;
  int64_t at[kRows];
  unrolled<kRows>([&](auto r) TACHY_INLINED { at[r] = p.places[tile.row + std::min<int64_t>(r, rows - 1)]; });
  for_each_vector(
      tile.column, std::min(tile.column + kPanel, p.n), [&](int64_t c, auto... part) TACHY_INLINED {
        V y[kRows];
        unrolled<kRows>([&](auto r) TACHY_INLINED { y[r] = load(sink.pixels + at[r] + c, part...); });
        write_vectors(sink, y, at, c, part...);
      });
}

HWY_INLINE void prefetch(Prefetcher& ahead) {
  for (auto& [next, end, step] : ahead.ranges) {
    const int64_t count = std::min(step, end - next);
    for (int64_t i = 0; i < count; i += kLine) __builtin_prefetch(next + i, 0, 2);
    next += count;
  }
}

// A tile's rows of a stay in the first-level cache, and a run of the panels of b in the second. The tiles of
// a run prefetch the next one, and those of the last run what follows b.
void multiply(const GatheredProduct& whole) {
  constexpr int64_t kTerms = 256;
  constexpr int64_t kColumns = 64;
  const int64_t runs = std::max<int64_t>((whole.k + kTerms - 1) / kTerms, 1);
  const int64_t terms = (whole.k + runs - 1) / runs;
  const auto* tiles = whole.pairs ? &kTiles<EmulatedPairs> : &kTiles<Plain>;
#if TACHY_HAS_PAIR_DOT
  if (whole.pairs && has_pair_dot()) tiles = &kTiles<Pairs>;
#endif
  const int64_t row_tiles = std::max<int64_t>((whole.m + kRows - 1) / kRows, 1);
  const int64_t pace = whole.streams_b ? std::min((whole.b_stride + row_tiles - 1) / row_tiles, kLine) : 0;
  GatheredProduct p = whole;
  for (int64_t first = 0; first < p.n; first += kColumns) {
    const int64_t end = std::min(first + kColumns, p.n);
    for (int64_t run = 0; run < runs; ++run) {
      const bool is_last = run + 1 == runs;
      const bool finishes = is_last && p.c.has_ops();
      p.terms = whole.terms + run * terms;
      p.k = is_last ? whole.k - run * terms : terms;
      p.accumulates = whole.accumulates || run > 0;
      const int64_t start = run * terms * p.b_stride;
      int64_t next = is_last ? (end - first + kPanel - 1) / kPanel * p.b_panel : start + terms * p.b_stride;
      for (int64_t row = 0, rows = 0; row < p.m; row += rows, next += pace * p.k) {
        const int64_t left = p.m - row;
        const bool has_few = !p.pairs && (left <= kFewRows || (left > kRows && left <= 2 * kFewRows));
        rows = std::min<int64_t>(has_few ? kFewRows : kRows, left);
        for (int64_t column = first; column < end; column += kPanel) {
          const float* panel = p.b + column / kPanel * p.b_panel;
          const GatheredTile tile{row, column, panel + start, panel + (p.streams_b ? next : start), pace};
          (has_few ? kTiles<Plain, kFewRows> : *tiles)[(std::min(kPanel, end - column) - 1) / kLanes](p,
                                                                                                      tile);
          if (finishes) finish_tile(p, tile, rows);
          if (p.ahead != nullptr) prefetch(*p.ahead);
        }
      }
    }
  }
}

void copy_rows(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector(0, columns, [&](int64_t j, auto... part) TACHY_INLINED {
      store(load(from + i * from_stride + j, part...), to + i * to_stride + j, part...);
    });
  }
}

// The side with the longer stride is taken to be in memory. It is walked along its rows, and the next rows
// are prefetched. The last step each way overlaps the one before.
void transpose_rows(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                    int64_t to_stride) {
  if (rows >= kLine && columns >= kLine) {
    const bool reads_far = from_stride >= to_stride;
    const int64_t outer = reads_far ? rows : columns;
    const int64_t inner = reads_far ? columns : rows;
    const float* far = reads_far ? from : to;
    const int64_t stride = std::max(from_stride, to_stride);
    for (int64_t a = 0; a < outer; a += kLine) {
      for (int64_t b = 0; b < inner; b += kLine) {
        const int64_t i = std::min(reads_far ? a : b, rows - kLine);
        const int64_t j = std::min(reads_far ? b : a, columns - kLine);
        for (int64_t next = a + kLine; next < std::min(a + 2 * kLine, outer); ++next)
          __builtin_prefetch(far + next * stride + b, 0, 2);
        transpose_lines(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
      }
    }
  } else if (rows >= kHeight && columns >= kStep) {
    for (int64_t down = 0; down < rows; down += kHeight) {
      const int64_t i = std::min(down, rows - kHeight);
      for (int64_t across = 0; across < columns; across += kStep) {
        const int64_t j = std::min(across, columns - kStep);
        transpose_step(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
      }
    }
  } else {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}

void pair(const float* x, int64_t pair_offset, int64_t count, float* out) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(paired(load(x + i), load(x + pair_offset + i)), out + i);
  if (i < count)
    store(paired(load(x + i, count - i), load(x + pair_offset + i, count - i)), out + i, count - i);
}

}  // namespace

const GatheredKernels kGatheredKernels{kPanel, multiply, copy_rows, transpose_rows, pair, has_pair_dot};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(GatheredKernels, gathered_kernels, kGatheredKernels)
#endif
