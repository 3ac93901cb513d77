// Copies a product's factors into the order that tiles read. It is included once for each instruction set.
#if defined(TACHY_SIMD_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TACHY_SIMD_PACK_INL_H
#undef TACHY_SIMD_PACK_INL_H
#else
#define TACHY_SIMD_PACK_INL_H
#endif

#include <tachy/kernels/cpu/simd/tile-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// Sorts the kLanes * kCount floats of `vectors` by their position modulo kCount. For kLanes vectors, it
/// transposes.
template <int kCount, int kRounds = kCount>
HWY_INLINE void deal(V (&vectors)[kCount]) {
  if constexpr (kRounds > 1) {
    V dealt[kCount];
    unrolled<kCount / 2>([&](auto i) TACHY_INLINED {
      dealt[i] = evens(vectors[2 * i], vectors[2 * i + 1]);
      dealt[i + kCount / 2] = odds(vectors[2 * i], vectors[2 * i + 1]);
    });
    unrolled<kCount>([&](auto i) TACHY_INLINED { vectors[i] = dealt[i]; });
    deal<kCount, kRounds / 2>(vectors);
  }
}

#if HWY_TARGET == HWY_AVX2
/// Transposes kLanes rows of `count` floats, at most 4. Shuffles across the halves of a register are slow, so
/// the loads do that part.
template <class Count>
HWY_INLINE void transpose_four(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                               Count count) {
  const auto row = [&](int64_t i) TACHY_INLINED {
    const Half<Floats> half;
    return std::is_integral_v<Count> ? MaskedLoad(FirstN(half, count), half, from + i * from_stride)
                                     : LoadU(half, from + i * from_stride);
  };
  V x[4];
  unrolled<4>([&](auto c) TACHY_INLINED { x[c] = Combine(kFloats, row(c + 4), row(c)); });
  unrolled<2>([&](auto) TACHY_INLINED {
    const V mixed[4] = {InterleaveLower(kFloats, x[0], x[2]), InterleaveUpper(kFloats, x[0], x[2]),
                        InterleaveLower(kFloats, x[1], x[3]), InterleaveUpper(kFloats, x[1], x[3])};
    unrolled<4>([&](auto c) TACHY_INLINED { x[c] = mixed[c]; });
  });
  unrolled<4>([&](auto r) TACHY_INLINED {
    if (r < count) store(x[r], to + r * to_stride);
  });
}
#endif

/// Transposes a full square of kLanes, whose rows are `from_stride` apart.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
#if HWY_TARGET == HWY_AVX2
  for (int64_t i = 0; i < kLanes; i += 4)
    transpose_four(from + i, from_stride, to + i * to_stride, to_stride, std::integral_constant<int, 4>());
#else
  V square[kLanes];
  unrolled<kLanes>([&](auto c) TACHY_INLINED { square[c] = load(from + c * from_stride); });
  deal(square);
  unrolled<kLanes>([&](auto r) TACHY_INLINED { store(square[r], to + r * to_stride); });
#endif
}

/// Copies `rows` by `columns` of `x` into rows that are `stride` apart, and pads each with zeros to whole
/// vectors.
inline void pack(const Matrix<float> x, int64_t rows, int64_t columns, float* out, int64_t stride) {
  if (x.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      const float* from = x.data + i * x.row_stride;
      int64_t j = 0;
      for (; j + kLanes <= columns; j += kLanes) store(load(from + j), out + i * stride + j);
      if (j < columns) store(load(from + j, columns - j), out + i * stride + j);
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int64_t width = std::min(kLanes, columns - j);
    for (int64_t i = 0; i < rows; i += kLanes) {
      const int64_t height = std::min(kLanes, rows - i);
      const float* from = x.data + i * x.row_stride + j * x.column_stride;
      float* to = out + i * stride + j;
      if (x.row_stride != 1) {
        for (int64_t r = 0; r < height; ++r) {
          for (int64_t c = 0; c < kLanes; ++c)
            to[r * stride + c] = c < width ? from[r * x.row_stride + c * x.column_stride] : 0;
        }
        continue;
      }
      if (width == kLanes && rows >= kLanes) {
        const int64_t back = kLanes - height;  // the last square overlaps the one before
        transpose_square(from - back, x.column_stride, to - back * stride, stride);
        continue;
      }
#if HWY_TARGET == HWY_AVX2 && TACHY_HAS_MASKS
      if (width == kLanes && rows <= 4) {
        transpose_four(from, x.column_stride, to, stride, rows);
        continue;
      }
#endif
      V block[kLanes];
      unrolled<kLanes>([&](auto c) TACHY_INLINED {
        block[c] = c < width ? load(from + c * x.column_stride, height) : zero();
      });
      deal(block);
      unrolled<kLanes>([&](auto r) TACHY_INLINED {
        if (r < height) store(block[r], to + r * stride);
      });
    }
  }
}

/// Panels of `width` columns, one after another.
inline void pack_panels(const Matrix<float> x, int64_t rows, int64_t width, int64_t panels, float* out,
                        int64_t stride) {
  if (x.column_stride == 1 && panels > 2) {
    // Along the rows, which the processor then fetches ahead.
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t panel = 0; panel < panels; ++panel) {
        unrolled<kVectors>([&](auto v) TACHY_INLINED {
          store(load(x.data + i * x.row_stride + panel * kPanel + v * kLanes),
                out + (panel * rows + i) * kPanel + v * kLanes);
        });
      }
    }
    return;
  }
  for (int64_t i = 0; i < panels; ++i)
    pack({x.data + i * kPanel * x.column_stride, x.row_stride, x.column_stride}, rows, width,
         out + i * rows * kPanel, stride);
}

/// From a transposed left factor, the rows of `count` tiles, at most kMost, into places kPitch apart. Each
/// term takes kRoom floats, of which kRows are the tile's.
template <int64_t kRows, int64_t kRoom, int64_t kPitch, int kMost>
HWY_INLINE void pack_strips(const float* from, int64_t stride, int64_t depth, int64_t count, float* out) {
  for (int64_t k = 0; k < depth; ++k, from += stride, out += kRoom) {
    for (int64_t j = 0; j <= kMost * kRows; j += 16) __builtin_prefetch(from + 8 * stride + j);
    unrolled<kMost>([&](auto i) TACHY_INLINED {
      for (int64_t j = 0; i < count && j < kRoom; j += kLanes)
        store(load(from + i * kRows + j), out + i * kPitch + j);
    });
  }
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
