// The products inside convolutions, whose left factor is read through tables of offsets.

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/gathered.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/tile-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRows = GatheredProduct::kRows;
constexpr int64_t kLine = 16;

/// One tile, of all the terms of `p`.
template <int kWidth>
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
  const float* b = p.b + column / kPanel * p.b_panel;
#pragma GCC unroll 4
  for (const int64_t *term = p.terms, *end = term + p.k; term != end; ++term, b += kPanel) {
    const int64_t offset = *term;
    V right[kWidth];
    unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = load(b + v * kLanes); });
    unrolled<kRows>([&](auto r) TACHY_INLINED {
      const V factor = splat(left[r][offset]);
      unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = MulAdd(factor, right[v], sums[r][v]); });
    });
  }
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

template <int... kWidths>
constexpr auto tiles_by_width(std::integer_sequence<int, kWidths...>) {
  return std::array{run_tile<kWidths + 1>...};
}

constexpr auto kTiles = tiles_by_width(std::make_integer_sequence<int, kVectors>());

// A tile's rows of a stay in the first-level cache, and a run of the panels of b in the second.
void multiply(const GatheredProduct& whole) {
  constexpr int64_t kTerms = 256;
  constexpr int64_t kColumns = 64;
  const int64_t runs = (whole.k + kTerms - 1) / kTerms;
  GatheredProduct p = whole;
  for (int64_t run = 0; run < runs; ++run, p.terms += p.k, p.b += p.k * kPanel, p.accumulates = true) {
    p.k = whole.k * (run + 1) / runs - whole.k * run / runs;
    for (int64_t first = 0; first < p.n; first += kColumns) {
      for (int64_t row = 0; row < p.m; row += kRows) {
        for (int64_t column = first; column < std::min(first + kColumns, p.n); column += kPanel)
          kTiles[(std::min(kPanel, p.n - column) - 1) / kLanes](p, row, column);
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

constexpr GatheredKernels kTable{kPanel, multiply, pack};

}  // namespace
}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {
const PerTarget<GatheredKernels> kGatheredKernels = TACHY_PER_TARGET(kTable);
}
#endif
