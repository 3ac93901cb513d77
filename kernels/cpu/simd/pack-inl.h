// Copies a product's factors into the order that tiles read.

#include <utility>

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// Floats in a cache line.
inline constexpr int64_t kLineFloats = 16;

/// Sorts the floats of `vectors` by their position modulo kCount, which transposes kLanes vectors.
template <int kCount, int kRounds = kCount>
HWY_INLINE void deinterleave(V (&vectors)[kCount]) {
  if constexpr (kRounds > 1) {
    V sorted[kCount];
    unrolled<kCount / 2>([&](auto i) TACHY_INLINED {
      sorted[i] = evens(vectors[2 * i], vectors[2 * i + 1]);
      sorted[i + kCount / 2] = odds(vectors[2 * i], vectors[2 * i + 1]);
    });
    unrolled<kCount>([&](auto i) TACHY_INLINED { vectors[i] = sorted[i]; });
    deinterleave<kCount, kRounds / 2>(vectors);
  }
}

// transpose_step() transposes kHeight rows, `from_stride` apart, of kStep floats, or of `count` if given.
#if TACHY_HAS_MASKS
inline constexpr int64_t kStep = 4;
inline constexpr int64_t kHeight = 8;

/// Shuffles across the quarters of a register are slow, so the loads do that part.
template <class... Count>
HWY_INLINE void transpose_step(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                               Count... count) {
  const FixedTag<float, kHeight> eight;
  const auto row = [&](int64_t i) TACHY_INLINED {
    const FixedTag<float, kStep> four;
    if constexpr (sizeof...(count) == 0) {
      return LoadU(four, from + i * from_stride);
    } else {
      return MaskedLoad(FirstN(four, count...), four, from + i * from_stride);
    }
  };
  Vec256<float> x[kStep];
  unrolled<kStep>([&](auto c) TACHY_INLINED { x[c] = Combine(eight, row(c + kStep), row(c)); });
  unrolled<2>([&](auto) TACHY_INLINED {
    const Vec256<float> mixed[] = {InterleaveLower(eight, x[0], x[2]), InterleaveUpper(eight, x[0], x[2]),
                                   InterleaveLower(eight, x[1], x[3]), InterleaveUpper(eight, x[1], x[3])};
    unrolled<kStep>([&](auto c) TACHY_INLINED { x[c] = mixed[c]; });
  });
  unrolled<kStep>([&](auto r) TACHY_INLINED {
    if (((r < count) && ...)) StoreU(x[r], eight, to + r * to_stride);
  });
}
#else
inline constexpr int64_t kStep = kLanes;
inline constexpr int64_t kHeight = kLanes;

template <class... Count>
HWY_INLINE void transpose_step(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                               Count... count) {
  V square[kLanes];
  unrolled<kLanes>([&](auto c) TACHY_INLINED { square[c] = load(from + c * from_stride, count...); });
  deinterleave(square);
  unrolled<kLanes>([&](auto r) TACHY_INLINED {
    if (((r < count) && ...)) store(square[r], to + r * to_stride);
  });
}
#endif

/// Transposes kLineFloats rows of kLineFloats floats, so that it reads and writes whole cache lines.
HWY_INLINE void transpose_lines(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
#if HWY_TARGET == HWY_AVX3
  V x[kLineFloats];
  unrolled<kLineFloats>([&](auto i) TACHY_INLINED { x[i] = load(std::exchange(from, from + from_stride)); });
  // Two rounds transpose the floats within the quarters of four registers, and two more the quarters.
  unrolled<2 * 4>([&](auto round) TACHY_INLINED {
    V* y = x + round / 2 * 4;
    const V mixed[] = {InterleaveLower(kFloats, y[0], y[2]), InterleaveUpper(kFloats, y[0], y[2]),
                       InterleaveLower(kFloats, y[1], y[3]), InterleaveUpper(kFloats, y[1], y[3])};
    unrolled<4>([&](auto i) TACHY_INLINED { y[i] = mixed[i]; });
  });
  unrolled<2 * 4>([&](auto round) TACHY_INLINED {
    V* y = x + round / 2;
    const V mixed[] = {V{_mm512_shuffle_f32x4(y[0].raw, y[4].raw, 0x88)},
                       V{_mm512_shuffle_f32x4(y[8].raw, y[12].raw, 0x88)},
                       V{_mm512_shuffle_f32x4(y[0].raw, y[4].raw, 0xDD)},
                       V{_mm512_shuffle_f32x4(y[8].raw, y[12].raw, 0xDD)}};
    unrolled<4>([&](auto i) TACHY_INLINED { y[4 * i] = mixed[i]; });
  });
  unrolled<kLineFloats>([&](auto i) TACHY_INLINED { store(x[i], std::exchange(to, to + to_stride)); });
#else
  for (int64_t j = 0; j < kLineFloats; j += kHeight) {
    unrolled<kLineFloats / kStep>([&](auto i) TACHY_INLINED {
      transpose_step(from + j * from_stride + i * kStep, from_stride, to + i * kStep * to_stride + j,
                     to_stride);
    });
  }
#endif
}

/// Copies `rows` by `columns` of `x` into rows `stride` apart. A row shorter than a vector is zero-padded.
inline void pack(const Matrix<float> x, int64_t rows, int64_t columns, float* out, int64_t stride) {
  const int64_t last = columns - kLanes;
  if (x.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i, out += stride) {
      const float* from = x.data + i * x.row_stride;
      for (int64_t j = 0; j < last; j += kLanes) store(load(from + j), out + j);
      last < 0 ? store(load(from, columns), out) : store(load(from + last), out + last);
    }
  } else if (x.row_stride != 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < std::max(columns, kLanes); ++j)
        out[i * stride + j] = j < columns ? x.data[i * x.row_stride + j * x.column_stride] : 0;
    }
  } else if (kLanes == kLineFloats && rows >= kLineFloats && columns >= kLineFloats) {
    // The last step each way overlaps the one before.
    for (int64_t next = 0; next < columns; next += kLineFloats) {
      const int64_t j = std::min(next, columns - kLineFloats);
      for (int64_t down = 0; down < rows; down += kLineFloats) {
        const int64_t i = std::min(down, rows - kLineFloats);
        transpose_lines(x.data + j * x.column_stride + i, x.column_stride, out + i * stride + j, stride);
      }
    }
  } else if (last >= 0) {
    for (int64_t next = 0; next < columns; next += kHeight) {
      const int64_t j = std::min(next, columns - kHeight);
      const float* from = x.data + j * x.column_stride;
      if (rows < kStep) {
        transpose_step(from, x.column_stride, out + j, stride, rows);
        continue;
      }
      for (int64_t down = 0; down < rows; down += kStep) {
        const int64_t i = std::min(down, rows - kStep);
        transpose_step(from + i, x.column_stride, out + i * stride + j, stride);
      }
    }
  } else {
    for (int64_t i = 0; i < rows; i += kLanes) {
      const int64_t height = std::min(kLanes, rows - i);
      V block[kLanes];
      unrolled<kLanes>([&](auto c) TACHY_INLINED {
        block[c] = c < columns ? load(x.data + i + c * x.column_stride, height) : zero();
      });
      deinterleave(block);
      unrolled<kLanes>([&](auto r) TACHY_INLINED {
        if (r < height) store(block[r], out + (i + r) * stride);
      });
    }
  }
}

/// Packs a right factor into panels whose rows are `stride` apart, which is kPanel if there are several.
inline void pack_panels(const Matrix<float> x, int64_t rows, int64_t columns, float* out, int64_t stride) {
  int64_t column = 0;
  if (x.column_stride == 1 && columns >= kPanel) {
    // Several panels are read along the rows, which the hardware prefetches.
    column = columns / kPanel * kPanel;
    const int64_t group = column > kPanel ? 4 : rows;
    for (int64_t first = 0; first < rows; first += group) {
      const int64_t count = std::min(group, rows - first);
      for (int64_t j = 0; j < column; j += kPanel) {
        const float* from = x.data + first * x.row_stride + j;
        float* to = out + j * rows + first * kPanel;
        for (int64_t i = 0; i < count; ++i, from += x.row_stride, to += kPanel)
          unrolled<kVectors>([&](auto v) TACHY_INLINED { store(load(from + v * kLanes), to + v * kLanes); });
      }
    }
  }
  for (; column < columns; column += kPanel) {
    pack({x.data + column * x.column_stride, x.row_stride, x.column_stride}, rows,
         std::min(kPanel, columns - column), out + column * rows, stride);
  }
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
