// The products inside convolutions, whose left factor is read through tables of offsets.

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include <utility>

#include <tachy/kernels/cpu/simd/gathered.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/gathered.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRows = GatheredProduct::kRows;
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

/// Computes one register tile of c, over all of k.
template <class Terms, int kWidth>
HWY_NOINLINE void run_tile(const GatheredProduct& p, int64_t row, int64_t column) {
  V sums[kRows][kWidth];
  const float* left[kRows];
  float* c = p.c + row * p.c_stride + column;
  unrolled<kRows>([&](auto r) TACHY_INLINED {
    left[r] = p.a + p.rows[row + r];
    asm("" : "+r"(left[r]));  // or the compiler adds the two offsets for each load
    unrolled<kWidth>([&](auto v) TACHY_INLINED {
      sums[r][v] = zero();
      if (v * kLanes % kLine == 0) __builtin_prefetch(c + r * p.c_stride + v * kLanes, 1);
    });
  });
  unrolled<Terms::kPasses>([&](auto pass) TACHY_INLINED {
    const float* b = p.b + column / kPanel * p.b_panel;
#pragma GCC unroll 4
    for (const int64_t *term = p.terms, *end = term + p.k; term != end; ++term, b += kPanel) {
      const int64_t offset = *term;
      V right[kWidth];
      unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = Terms::part(load(b + v * kLanes), pass); });
      unrolled<kRows>([&](auto r) TACHY_INLINED {
        const V factor = Terms::part(splat(left[r][offset]), pass);
        unrolled<kWidth>([&](auto v)
                             TACHY_INLINED { sums[r][v] = Terms::add(factor, right[v], sums[r][v]); });
      });
    }
  });
  const auto store_all = [&, stride = p.c_stride](auto adds) TACHY_INLINED {
    unrolled<kRows>([&](auto r) TACHY_INLINED {
      unrolled<kWidth>([&](auto v) TACHY_INLINED {
        store(adds ? Add(sums[r][v], load(c + v * kLanes)) : sums[r][v], c + v * kLanes);
      });
      c += stride;
    });
  };
  p.accumulates ? store_all(std::true_type()) : store_all(std::false_type());
}

template <class Terms, int... kWidths>
constexpr auto tiles_by_width(std::integer_sequence<int, kWidths...>) {
  return std::array{run_tile<Terms, kWidths + 1>...};
}

template <class Terms>
constexpr auto kTiles = tiles_by_width<Terms>(std::make_integer_sequence<int, kVectors>());

HWY_INLINE void prefetch(Prefetcher& ahead) {
  for (auto& [next, end, step] : ahead.ranges) {
    const int64_t count = std::min(step, end - next);
    for (int64_t i = 0; i < count; i += kLine) __builtin_prefetch(next + i, 0, 2);
    next += count;
  }
}

// A tile's rows of a stay in the first-level cache, and a run of the panels of b in the second.
void multiply(const GatheredProduct& whole) {
  constexpr int64_t kTerms = 256;
  constexpr int64_t kColumns = 64;
  const int64_t runs = (whole.k + kTerms - 1) / kTerms;
  auto tiles = whole.pairs ? kTiles<EmulatedPairs> : kTiles<Plain>;
#if TACHY_HAS_PAIR_DOT
  if (whole.pairs && has_pair_dot()) tiles = kTiles<Pairs>;
#endif
  GatheredProduct p = whole;
  for (int64_t run = 0; run < runs; ++run, p.terms += p.k, p.b += p.k * kPanel, p.accumulates = true) {
    p.k = whole.k * (run + 1) / runs - whole.k * run / runs;
    for (int64_t first = 0; first < p.n; first += kColumns) {
      for (int64_t row = 0; row < p.m; row += kRows) {
        for (int64_t column = first; column < std::min(first + kColumns, p.n); column += kPanel) {
          tiles[(std::min(kPanel, p.n - column) - 1) / kLanes](p, row, column);
          if (p.ahead != nullptr) prefetch(*p.ahead);
        }
      }
    }
  }
}

void pack(const float* from, int64_t stride, int64_t rows, int64_t columns, float* to, int64_t panel_stride) {
  for (int64_t i = 0; i < rows; ++i, from += stride, to += kPanel) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      store(j + kLanes <= columns ? load(from + j) : load(from + j, columns - j),
            to + j / kPanel * panel_stride + j % kPanel);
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

const GatheredKernels kGatheredKernels{kPanel, multiply, pack, pair, has_pair_dot};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(GatheredKernels, gathered_kernels, kGatheredKernels)
#endif
