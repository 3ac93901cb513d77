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

/// Adjacent register tiles of a product, one in each of some panels. Rows beyond the product's end repeat its
/// last.
struct GatheredTiles {
  int64_t row;
  int64_t column;
  int64_t panels;
  /// The first tile's columns of b.
  const float* b;
  /// How far ahead of b to prefetch, and the floats by which that advances with each term.
  int64_t lead;
  int64_t pace;
};

template <class Terms, int kHigh, int kWidth>
HWY_INLINE void run_tile(const GatheredProduct& p, const GatheredTiles& tiles,
                         const float* const (&left)[kHigh], float* const (&rows)[kHigh], int64_t column,
                         const float* panel) {
  V sums[kHigh][kWidth];
  unrolled<kHigh>([&](auto r) TACHY_INLINED {
    unrolled<kWidth>([&](auto v) TACHY_INLINED {
      sums[r][v] = zero();
      if (v * kLanes % kLineFloats == 0) __builtin_prefetch(rows[r] + column + v * kLanes, 1);
    });
  });
  unrolled<Terms::kPasses>([&](auto pass) TACHY_INLINED {
    const float* b = panel;
    const float* next_b = panel + tiles.lead;
    const int64_t pace = tiles.pace;
#pragma GCC unroll 2
    for (const int64_t *term = p.terms, *end = term + p.k; term != end;
         ++term, b += p.b_stride, next_b += pace) {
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
      unrolled<kWidth - 1>([&](auto v) TACHY_INLINED { visit(sums[r][v], rows[r] + column + v * kLanes); });
    });
    const int64_t last = column + (kWidth - 1) * kLanes;
    if (const int64_t count = p.n - last; count < kLanes) {
      unrolled<kHigh>([&](auto r) TACHY_INLINED { visit(sums[r][kWidth - 1], rows[r] + last, count); });
    } else {
      unrolled<kHigh>([&](auto r) TACHY_INLINED { visit(sums[r][kWidth - 1], rows[r] + last); });
    }
  };
  if (p.accumulates) {
    for_each_sum([](V& sum, const float* at, auto... part)
                     TACHY_INLINED { sum = Add(sum, load(at, part...)); });
  }
  for_each_sum([](const V& sum, float* at, auto... part) TACHY_INLINED { store(sum, at, part...); });
}

template <class Terms, int kHigh, int kWidth>
HWY_NOINLINE void run_tiles(const GatheredProduct& p, const GatheredTiles& tiles) {
  const float* left[kHigh];
  float* rows[kHigh];
  unrolled<kHigh>([&](auto r) TACHY_INLINED {
    const int64_t row = std::min(tiles.row + r, p.m - 1);
    left[r] = p.a + p.rows[row];
    asm("" : "+r"(left[r]));  // or the compiler adds the two offsets for each load
    rows[r] = p.c.pixels + p.places[row];
  });
  const int64_t panels = kWidth == kVectors && kPanel < kMaxColumns ? tiles.panels : 1;
#pragma GCC unroll 1
  for (int64_t i = 0; i < panels; ++i)
    run_tile<Terms, kHigh, kWidth>(p, tiles, left, rows, tiles.column + i * kPanel, tiles.b + i * p.b_panel);
}

template <class Terms, int kHigh, int... kWidths>
constexpr auto tiles_by_width(std::integer_sequence<int, kWidths...>) {
  return std::array{run_tiles<Terms, kHigh, kWidths + 1>...};
}

template <class Terms, int kHigh = kRows>
constexpr auto kTiles = tiles_by_width<Terms, kHigh>(std::make_integer_sequence<int, kVectors>());

/// Applies the fused ops to the columns up to `end` of `rows` rows that have just been stored.
HWY_NOINLINE void finish_tiles(const GatheredProduct& p, const GatheredTiles& tiles, int64_t rows,
                               int64_t end) {
  const ImageSink sink = p.c;
  int64_t at[kRows];
  unrolled<kRows>([&](auto r)
                      TACHY_INLINED { at[r] = p.places[tiles.row + std::min<int64_t>(r, rows - 1)]; });
  for_each_vector(tiles.column, end, [&](int64_t c, auto... part) TACHY_INLINED {
    V y[kRows];
    unrolled<kRows>([&](auto r) TACHY_INLINED { y[r] = load(sink.pixels + at[r] + c, part...); });
    write_vectors(sink, y, at, c, part...);
  });
}

HWY_INLINE void prefetch(Prefetcher& ahead) {
  for (Prefetcher::Range& range : ahead.ranges) {
    for (int64_t due = range.step; due > 0 && range.left > 0;) {
      const int64_t count = std::min(due, range.left);
      for (int64_t i = 0; i < count; i += kLineFloats) __builtin_prefetch(range.next + i, 0, 2);
      range.next += count;
      range.left -= count;
      due -= count;
      if (range.left > 0 || range.later_runs-- == 0) break;
      __builtin_prefetch(range.next - 1, 0, 2);
      range.next += range.gap;
      range.left = range.length;
    }
  }
}

// A tile's rows of a stay in the first-level cache, and a run of the panels of b in the second. The tiles of
// a run prefetch the next one, and those of the last run what follows b.
void multiply(const GatheredProduct& whole) {
  constexpr int64_t kTerms = 256;
  const int64_t runs = std::max<int64_t>((whole.k + kTerms - 1) / kTerms, 1);
  const int64_t terms = runs == 1 ? whole.k : (whole.k + runs - 1) / runs;
  const auto* by_width = whole.pairs ? &kTiles<EmulatedPairs> : &kTiles<Plain>;
#if TACHY_HAS_PAIR_DOT
  if (whole.pairs && has_pair_dot()) by_width = &kTiles<Pairs>;
#endif
  const int64_t row_tiles = std::max<int64_t>((whole.m + kRows - 1) / kRows, 1);
  const int64_t pace =
      whole.streams_b ? std::min((whole.b_stride + row_tiles - 1) / row_tiles, kLineFloats) : 0;
  GatheredProduct p = whole;
  for (int64_t first = 0; first < p.n; first += kMaxColumns) {
    const int64_t columns = std::min(kMaxColumns, p.n - first);
    const int64_t vectors = (columns + kLanes - 1) / kLanes;
    const int64_t panels = vectors / kVectors;
    for (int64_t run = 0; run < runs; ++run) {
      const bool is_last = run + 1 == runs;
      const bool finishes = is_last && p.c.has_ops();
      p.terms = whole.terms + run * terms;
      p.k = is_last ? whole.k - run * terms : terms;
      p.accumulates = whole.accumulates || run > 0;
      const int64_t start = run * terms * p.b_stride;
      const int64_t lead = is_last ? (columns + kPanel - 1) / kPanel * p.b_panel - start : terms * p.b_stride;
      GatheredTiles tiles{0,   first, panels, p.b + first / kPanel * p.b_panel + start, pace == 0 ? 0 : lead,
                          pace};
      for (int64_t rows = 0; tiles.row < p.m; tiles.row += rows, tiles.lead += pace * p.k) {
        const int64_t left = p.m - tiles.row;
        const bool has_few = !p.pairs && (left <= kFewRows || (left > kRows && left <= 2 * kFewRows));
        rows = std::min<int64_t>(has_few ? kFewRows : kRows, left);
        const auto& kernels = has_few ? kTiles<Plain, kFewRows> : *by_width;
        if (panels > 0) kernels.back()(p, tiles);
        if (vectors % kVectors != 0) {
          kernels[vectors % kVectors - 1](
              p, {tiles.row, first + panels * kPanel, 1, tiles.b + panels * p.b_panel, tiles.lead, pace});
        }
        if (finishes) finish_tiles(p, tiles, rows, first + columns);
        if (p.ahead != nullptr) prefetch(*p.ahead);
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
  if (rows >= kLineFloats && columns >= kLineFloats) {
    const bool reads_far = from_stride >= to_stride;
    const int64_t outer = reads_far ? rows : columns;
    const int64_t inner = reads_far ? columns : rows;
    const float* far = reads_far ? from : to;
    const int64_t stride = std::max(from_stride, to_stride);
    for (int64_t a = 0; a < outer; a += kLineFloats) {
      for (int64_t b = 0; b < inner; b += kLineFloats) {
        const int64_t i = std::min(reads_far ? a : b, rows - kLineFloats);
        const int64_t j = std::min(reads_far ? b : a, columns - kLineFloats);
        for (int64_t next = a + kLineFloats; next < std::min(a + 2 * kLineFloats, outer); ++next)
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
  for_each_vector(0, count, [&](int64_t i, auto... part) TACHY_INLINED {
    store(paired(load(x + i, part...), load(x + pair_offset + i, part...)), out + i, part...);
  });
}

}  // namespace

const GatheredKernels kGatheredKernels{kPanel, multiply, copy_rows, transpose_rows, pair, has_pair_dot};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(GatheredKernels, gathered_kernels, kGatheredKernels)
#endif
