// Products with few rows or columns.

#include <cstring>
#include <utility>

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// Lane i of the result is the sum of the lanes of vector i.
template <int kCount>
HWY_INLINE V sum_each(const V (&vectors)[kCount]) {
  if constexpr (kCount == 1) {
    return vectors[0];
#if HWY_TARGET == HWY_AVX2
  } else if constexpr (kCount == kLanes) {
    // Only the last step crosses the halves of a register, which is slow.
    const auto pairs = [](V a, V b) TACHY_INLINED {
      return Add(V{_mm256_shuffle_ps(a.raw, b.raw, 0x88)}, V{_mm256_shuffle_ps(a.raw, b.raw, 0xDD)});
    };
    const V low = pairs(pairs(vectors[0], vectors[1]), pairs(vectors[2], vectors[3]));
    const V high = pairs(pairs(vectors[4], vectors[5]), pairs(vectors[6], vectors[7]));
    return Add(ConcatUpperLower(kFloats, high, low), ConcatLowerUpper(kFloats, high, low));
#endif
  } else {
    V halved[kCount / 2];
    unrolled<kCount / 2>([&](auto i) TACHY_INLINED {
      halved[i] = Add(evens(vectors[2 * i], vectors[2 * i + 1]), odds(vectors[2 * i], vectors[2 * i + 1]));
    });
    return sum_each(halved);
  }
}

/// The dot products of `one` with `count` vectors that lie `stride` apart, into places `out_stride` apart.
inline void dot_many(const float* one, const float* many, int64_t stride, int64_t count, int64_t length,
                     float* out, int64_t out_stride) {
  const auto run = [&](int64_t first, auto part) TACHY_INLINED {
    const float* rows = many + first * stride;
    V sums[kLanes];
    unrolled<kLanes>([&](auto i) TACHY_INLINED { sums[i] = zero(); });
    const auto add_terms = [&](int64_t k, auto... lanes) TACHY_INLINED {
      const V factor = load(one + k, lanes...);
      const float* row = rows + k;
      unrolled<kLanes>([&](auto i) TACHY_INLINED {
        if (i < part) sums[i] = MulAdd(load(std::exchange(row, row + stride), lanes...), factor, sums[i]);
      });
    };
    int64_t k = 0;
    for (; k + kLanes <= length; k += kLanes) add_terms(k);
    if (k < length) add_terms(k, length - k);
    if (out_stride == 1) return store(sum_each(sums), out + first, part);
    float totals[kLanes];
    store(sum_each(sums), totals);
    for (int64_t i = 0; i < part; ++i) out[(first + i) * out_stride] = totals[i];
  };
  if (count < kLanes) return run(0, count);
  // The last group overlaps the one before, so that it is full.
  for (int64_t first = 0; first < count; first += kLanes)
    run(std::min(first, count - kLanes), std::integral_constant<int64_t, kLanes>());
}

/// The columns of a tile of dot products, which has four rows and fills a vector.
inline constexpr int kDotColumns = std::max<int>(kLanes / 4, 1);

/// A product in such tiles, which load half as much as dot_many() and give the same bits. The last tile each
/// way overlaps the one before.
inline void dots_in_tiles(const Product<float>& given) {
  if constexpr (kLanes >= 4) {
    const Product<float> p = given;
    const auto run = [&](int64_t row, int64_t column) TACHY_INLINED {
      const float* a = p.a.data + row * p.a.row_stride;
      const float* b = p.b.data + column * p.b.column_stride;
      V sums[kLanes];
      unrolled<kLanes>([&](auto i) TACHY_INLINED { sums[i] = zero(); });
      const auto add_terms = [&](int64_t k, auto... lanes) TACHY_INLINED {
        V right[kDotColumns];
        unrolled<kDotColumns>(
            [&](auto j) TACHY_INLINED { right[j] = load(b + j * p.b.column_stride + k, lanes...); });
        unrolled<4>([&](auto i) TACHY_INLINED {
          const V left = load(a + i * p.a.row_stride + k, lanes...);
          unrolled<kDotColumns>([&](auto j) TACHY_INLINED {
            sums[i * kDotColumns + j] = MulAdd(left, right[j], sums[i * kDotColumns + j]);
          });
        });
      };
      int64_t k = 0;
      for (; k + kLanes <= p.k; k += kLanes) add_terms(k);
      if (k < p.k) add_terms(k, p.k - k);
      float totals[kLanes];
      store(sum_each(sums), totals);
      for (int64_t i = 0; i < 4; ++i)
        std::memcpy(p.c + (row + i) * p.c_stride + column, totals + i * kDotColumns,
                    sizeof(float) * kDotColumns);
    };
    // The larger factor is read once.
    const int64_t down = (p.m + 3) / 4;
    const int64_t across = (p.n + kDotColumns - 1) / kDotColumns;
    const bool is_wide = p.m < p.n;
    for (int64_t i = 0; i < (is_wide ? across : down); ++i) {
      for (int64_t j = 0; j < (is_wide ? down : across); ++j)
        run(std::min((is_wide ? j : i) * 4, p.m - 4),
            std::min((is_wide ? i : j) * kDotColumns, p.n - kDotColumns));
    }
  }
}

inline void dots(const Product<float>& p) {
  alignas(64) float packed[kPackedFloats];
  Matrix<float> b = p.b;
  if (b.row_stride != 1) {
    for (int64_t j = 0; j < p.n; ++j) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < p.k; ++k) packed[j * p.k + k] = b.data[k * b.row_stride + j * b.column_stride];
    }
    b = {packed, 1, p.k};
  }
  if (kLanes >= 4 && p.m >= 4 && p.n >= std::max(kDotColumns, 2)) {
    return dots_in_tiles({.m = p.m, .n = p.n, .k = p.k, .a = p.a, .b = b, .c = p.c, .c_stride = p.c_stride});
  }
  // Each of the few vectors meets as many of the others at a time as stay in the first-level cache.
  const auto multiply = [&](Matrix<float> few, int64_t few_count, Matrix<float> many, int64_t count,
                            int64_t few_step, int64_t many_step) TACHY_INLINED {
    const int64_t block = few_count == 1 ? count : std::max<int64_t>(4096 / kLanes / p.k, 1) * kLanes;
    for (int64_t first = 0, part = 0; first < count; first += part) {
      part = count - first < block + kLanes ? count - first : block;
      for (int64_t i = 0; i < few_count; ++i) {
        dot_many(few.data + i * few.row_stride, many.data + first * many.row_stride, many.row_stride, part,
                 p.k, p.c + i * few_step + first * many_step, many_step);
      }
    }
  };
  const Matrix<float> columns{b.data, b.column_stride, 1};
  p.m < p.n ? multiply(p.a, p.m, columns, p.n, p.c_stride, 1)
            : multiply(columns, p.n, p.a, p.m, 1, p.c_stride);
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
