// Matrix products in register tiles. A tile sums its terms in order, so that how a product is cut into
// blocks changes no bit.

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE <tachy/kernels/cpu/simd/gemm.cpp>
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

using detail::Fn;
using P = Product<float>;

// As many accumulators as leave room for a row of b and an element of a: 24 of 32 registers, or 12 of 16.
constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kPanel = kVectors * kLanes;
/// The rows of b that are packed at a time.
constexpr int64_t kDepth = kPackedFloats / kPanel;

constexpr int tile_rows(int vectors) { return vectors * 2 <= kVectors ? 8 : 6; }

/// Calls `body(0)`, `body(1)` and so on, with constants, so that arrays of vectors stay in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

#define TACHY_INLINED HWY_ATTR __attribute__((always_inline))

/// Some columns of a product, over a run of its terms. The rows of b can be read in whole vectors.
struct Panel {
  const P& product;
  int64_t column;
  /// Lanes of the last vector.
  int64_t last;
  const float* a;
  const float* b;
  int64_t b_stride;
  int64_t depth;
  bool starts;
  bool ends;
};

/// `count` tiles, from row `first` down.
template <int kRows, int kWidth>
void run_tiles(const Panel& panel, int64_t first, int64_t count) {
  const P& p = panel.product;
  const int64_t a_row = p.a.row_stride;
  const int64_t a_step = p.a.column_stride;
  const int64_t b_step = panel.b_stride;
  const int64_t c_row = p.c_stride;
  const int64_t last = panel.last;
  for (int64_t row = first; row < first + count * kRows; row += kRows) {
    V sums[kRows][kWidth];
    const int64_t corner = row * c_row + panel.column;
    const auto read = [&](const float* from, int v) TACHY_INLINED {
      return v + 1 < kWidth ? load(from + v * kLanes) : load(from + v * kLanes, last);
    };
    const auto update = [&](const auto& change) TACHY_INLINED {
      unrolled<kRows>([&](auto r) TACHY_INLINED {
        unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = change(sums[r][v], r, v); });
      });
    };
    const auto combine = [&](const float* other, const auto& function) TACHY_INLINED {
      update([&](V sum, int r, int v)
                 TACHY_INLINED { return function(sum, read(other + corner + r * c_row, v)); });
    };

    unrolled<kRows>(
        [&](auto r) TACHY_INLINED { unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = zero(); }); });
    if (!panel.starts) combine(p.c, [](V, V so_far) TACHY_INLINED { return so_far; });

    const float* a = panel.a + row * a_row;
    const float* b = panel.b;
    for (int64_t k = panel.depth; k > 0; --k, a += a_step, b += b_step) {
      V right[kWidth];
      unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = load(b + v * kLanes); });
      update([&](V sum, int r, int v) TACHY_INLINED { return MulAdd(splat(a[r * a_row]), right[v], sum); });
    }

    if (panel.ends) {
      if (p.bias != nullptr) {
        update([&](V sum, int, int v) TACHY_INLINED { return Add(sum, read(p.bias + panel.column, v)); });
      }
      if (p.addend != nullptr) combine(p.addend, [](V x, V y) TACHY_INLINED { return Add(x, y); });
      if (p.activation == Fn::relu) {
        update([](V sum, int, int) TACHY_INLINED { return relu(sum); });
      } else if (p.activation == Fn::relu_grad) {
        combine(p.y, [](V g, V y) TACHY_INLINED { return relu_grad(g, y); });
      } else if (p.activation == Fn::tanh_grad) {
        combine(p.y, [](V g, V y) TACHY_INLINED { return tanh_grad(g, y); });
      }
    }
    float* const c = p.c + corner;
    if (last == kLanes) {
      update([&](V sum, int r, int v) TACHY_INLINED { return store(sum, c + r * c_row + v * kLanes), sum; });
    } else {
      update([&](V sum, int r, int v) TACHY_INLINED {
        return store(sum, c + r * c_row + v * kLanes, v + 1 < kWidth ? kLanes : last), sum;
      });
    }
  }
}

using TileFunction = void (*)(const Panel&, int64_t, int64_t);

template <int kWidth, int... kRows>
constexpr std::array<TileFunction, 8> tiles_by_rows(std::integer_sequence<int, kRows...>) {
  return {run_tiles<kRows + 1, kWidth>...};
}

template <int... kWidths>
constexpr auto tiles_by_width(std::integer_sequence<int, kWidths...>) {
  return std::array{tiles_by_rows<kWidths + 1>(std::make_integer_sequence<int, tile_rows(kWidths + 1)>())...};
}

constexpr auto kTiles = tiles_by_width(std::make_integer_sequence<int, kVectors>());

/// Tiles of two heights that differ by one, since a last tile of a row or two would wait on its own sums.
void run_panel(const Panel& panel, int vectors) {
  const int64_t m = panel.product.m;
  const int64_t tiles = (m + tile_rows(vectors) - 1) / tile_rows(vectors);
  const int64_t rows = m / tiles;
  const int64_t taller = m % tiles;
  if (taller > 0) kTiles[vectors - 1][rows](panel, 0, taller);
  kTiles[vectors - 1][rows - 1](panel, taller * (rows + 1), tiles - taller);
}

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

/// Copies `rows` by `columns` of `x` into rows that are `stride` apart, and pads each with zeros to whole
/// vectors.
void pack(const Matrix<float>& x, int64_t rows, int64_t columns, float* out, int64_t stride) {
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
      V block[kLanes];
      if (width == kLanes && height == kLanes) {
        unrolled<kLanes>([&](auto c) TACHY_INLINED { block[c] = load(from + c * x.column_stride); });
      } else {
        unrolled<kLanes>([&](auto c) TACHY_INLINED {
          block[c] = c < width ? load(from + c * x.column_stride, height) : zero();
        });
      }
      deal(block);
      unrolled<kLanes>([&](auto r) TACHY_INLINED {
        if (r < height) store(block[r], to + r * stride);
      });
    }
  }
}

void finish(const P& p) {
  // Without a bias, rows that follow one another are one row.
  const bool flat = p.c_stride == p.n && (p.bias == nullptr || p.n == 1);
  const int64_t width = flat ? p.m * p.n : p.n;
  for (int64_t row = 0; row < (flat ? 1 : p.m); ++row) {
    for (int64_t j = 0; j < width; j += kLanes) {
      const int64_t part = std::min(kLanes, width - j);
      const int64_t at = row * p.c_stride + j;
      V x = load(p.c + at, part);
      if (p.bias != nullptr) x = Add(x, flat ? splat(*p.bias) : load(p.bias + j, part));
      if (p.addend != nullptr) x = Add(x, load(p.addend + at, part));
      if (p.activation == Fn::relu) x = relu(x);
      if (p.activation == Fn::tanh) x = tanh(x);
      if (p.activation == Fn::relu_grad) x = relu_grad(x, load(p.y + at, part));
      if (p.activation == Fn::tanh_grad) x = tanh_grad(x, load(p.y + at, part));
      store(x, p.c + at, part);
    }
  }
}

void tiles(const P& p) {
  alignas(64) float packed[kPackedFloats];
  for (int64_t column = 0; column < p.n; column += kPanel) {
    const int64_t width = std::min(kPanel, p.n - column);
    const int vectors = static_cast<int>((width + kLanes - 1) / kLanes);
    // Rows that lie far apart crowd into a few sets of the cache, which matters once they are read often.
    const bool in_place =
        p.b.column_stride == 1 && width % kLanes == 0 && (p.b.row_stride <= kPanel || p.m <= 16);
    int64_t k = 0;
    do {
      const int64_t depth = std::min(kDepth, p.k - k);
      const float* b = p.b.data + k * p.b.row_stride + column * p.b.column_stride;
      if (!in_place) pack({b, p.b.row_stride, p.b.column_stride}, depth, width, packed, vectors * kLanes);
      run_panel(
          {p, column, width - (vectors - 1) * kLanes, p.a.data + k * p.a.column_stride, in_place ? b : packed,
           in_place ? p.b.row_stride : vectors * kLanes, depth, k == 0, k + depth == p.k},
          vectors);
      k += depth;
    } while (k < p.k);
    // tanh needs more registers than a tile has left.
    if (p.activation == Fn::tanh)
      finish({.m = p.m, .n = width, .c = p.c + column, .c_stride = p.c_stride, .activation = Fn::tanh});
  }
}

void swapped(const P& p) {
  alignas(64) float block[kLanes * kPanel];
  for (int64_t row = 0; row < p.m; row += kPanel) {
    const int64_t rows = std::min(kPanel, p.m - row);
    tiles({.m = p.n,
           .n = rows,
           .k = p.k,
           .a = {p.b.data, p.b.column_stride, p.b.row_stride},
           .b = {p.a.data + row * p.a.row_stride, p.a.column_stride, p.a.row_stride},
           .c = block,
           .c_stride = kPanel});
    for (int64_t j = 0; j < p.n; ++j) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i) p.c[(row + i) * p.c_stride + j] = block[j * kPanel + i];
    }
  }
}

/// Lane i of the result is the sum of the lanes of vector i.
template <int kCount>
HWY_INLINE V sum_each(const V (&vectors)[kCount]) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    V halved[kCount / 2];
    unrolled<kCount / 2>([&](auto i) TACHY_INLINED {
      halved[i] = Add(evens(vectors[2 * i], vectors[2 * i + 1]), odds(vectors[2 * i], vectors[2 * i + 1]));
    });
    return sum_each(halved);
  }
}

/// The dot products of `one` with `count` vectors that lie `stride` apart, into places `out_stride` apart.
void dot_many(const float* one, const float* many, int64_t stride, int64_t count, int64_t length, float* out,
              int64_t out_stride) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t part = std::min(kLanes, count - first);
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
    if (out_stride == 1) {
      store(sum_each(sums), out + first, part);
      continue;
    }
    float totals[kLanes];
    store(sum_each(sums), totals);
    for (int64_t i = 0; i < part; ++i) out[(first + i) * out_stride] = totals[i];
  }
}

void dots(const P& p) {
  alignas(64) float packed[kPackedFloats];
  Matrix<float> b = p.b;
  if (b.row_stride != 1) {
    for (int64_t j = 0; j < p.n; ++j) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < p.k; ++k) packed[j * p.k + k] = b.data[k * b.row_stride + j * b.column_stride];
    }
    b = {packed, 1, p.k};
  }
  if (p.m < p.n) {
    for (int64_t i = 0; i < p.m; ++i)
      dot_many(p.a.data + i * p.a.row_stride, b.data, b.column_stride, p.n, p.k, p.c + i * p.c_stride, 1);
  } else {
    for (int64_t j = 0; j < p.n; ++j)
      dot_many(b.data + j * b.column_stride, p.a.data, p.a.row_stride, p.m, p.k, p.c + j, p.c_stride);
  }
}

#undef TACHY_INLINED

constexpr GemmKernels kTable{kLanes, kPanel, tiles, dots, swapped, finish};

}  // namespace
}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {
const PerTarget<GemmKernels> kGemmKernels = TACHY_PER_TARGET(kTable);
}
#endif
