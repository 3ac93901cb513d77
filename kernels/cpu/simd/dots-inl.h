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

/// A product with four rows, which reads b only once. It gives the same bits as dot_many().
inline void dots_of_four(const Product<float>& p, const Matrix<float> b) {
  if constexpr (kLanes >= 4) {
    constexpr int kColumns = kLanes / 4;
    const Matrix<float> a = p.a;
    const int64_t length = p.k;
    for (int64_t column = 0; column < p.n; column += kColumns) {
      const int64_t first = std::min(column, p.n - kColumns);
      V sums[kLanes];
      unrolled<kLanes>([&](auto i) TACHY_INLINED { sums[i] = zero(); });
      for (int64_t k = 0; k < length; k += kLanes) {
        V right[kColumns];
        unrolled<kColumns>(
            [&](auto j) TACHY_INLINED { right[j] = load(b.data + (first + j) * b.column_stride + k); });
        unrolled<4>([&](auto i) TACHY_INLINED {
          const V left = load(a.data + i * a.row_stride + k);
          unrolled<kColumns>([&](auto j) TACHY_INLINED {
            sums[i * kColumns + j] = MulAdd(left, right[j], sums[i * kColumns + j]);
          });
        });
      }
      float totals[kLanes];
      store(sum_each(sums), totals);
      for (int64_t i = 0; i < 4; ++i)
        std::memcpy(p.c + i * p.c_stride + first, totals + i * kColumns, sizeof(float) * kColumns);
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
  if (p.m == 4 && kLanes >= 4 && p.n >= kLanes && p.k % kLanes == 0) return dots_of_four(p, b);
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
