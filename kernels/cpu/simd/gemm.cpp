// Matrix products in register tiles. A tile sums its terms in order, so that how a product is cut into
// blocks changes no bit.

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/math-inl.h>
#include <tachy/kernels/cpu/simd/tile-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

using detail::Fn;
using P = Product<float>;

/// The rows of b that are packed at a time.
constexpr int64_t kDepth = std::min<int64_t>(kPackedFloats / kPanel, 256);

constexpr int tile_rows(int64_t vectors) { return vectors * 2 <= kVectors ? 8 : 6; }

/// The epilogues that a tile applies in its registers. Any other takes a pass of its own.
enum class Ending : uint8_t { none, bias, bias_relu, relu_grad };

/// Panels of columns side by side, in whole vectors, over a run of the terms.
struct Block {
  Matrix<float> a;
  const float* b;
  int64_t b_stride;
  /// From one panel of b to the next.
  int64_t b_panel;
  int64_t panels;
  int64_t depth;
  float* c;
  int64_t c_stride;
  /// Whether c holds the sums of earlier terms.
  bool continues;
  Ending ending;
  /// The bias, or y.
  const float* other;
};

/// `count` rows of tiles, from row `first` down. No call and no mask may come near the sums, or they leave
/// the registers.
template <int kRows, int kWidth>
void run_tiles(const Block& given, int64_t first, int64_t count) {
  const Block block = given;
  const int64_t c_row = block.c_stride;
  for (int64_t row = first; row < first + count * kRows; row += kRows) {
    for (int64_t panel = 0; panel < block.panels; ++panel) {
      V sums[kRows][kWidth];
      const int64_t corner = row * c_row + panel * kPanel;
      const auto each = [&](const auto& body) TACHY_INLINED {
        int64_t at = corner;
        asm("" : "+r"(at));  // or the compiler keeps each address in a counter of its own, on the stack
        unrolled<kRows>([&](auto r) TACHY_INLINED {
          unrolled<kWidth>([&](auto v) TACHY_INLINED { body(sums[r][v], at + v * kLanes, v); });
          at += c_row;
        });
      };
      if (block.continues) {
        each([&](V& sum, int64_t at, int) TACHY_INLINED { sum = load(block.c + at); });
      } else {
        each([&](V& sum, int64_t, int) TACHY_INLINED { sum = zero(); });
      }

      const float* a = block.a.data + row * block.a.row_stride;
      const float* b = block.b + panel * block.b_panel;
#pragma GCC unroll 2
      for (int64_t k = block.depth; k > 0; --k, a += block.a.column_stride, b += block.b_stride) {
        V right[kWidth];
        unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = load(b + v * kLanes); });
        unrolled<kRows>([&](auto r) TACHY_INLINED {
          const V left = splat(a[r * block.a.row_stride]);
          unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = MulAdd(left, right[v], sums[r][v]); });
        });
      }

      const auto biased = [&](V sum, int v) TACHY_INLINED {
        return Add(sum, load(block.other + panel * kPanel + v * kLanes));
      };
      if (block.ending == Ending::bias_relu) {
        each([&](V sum, int64_t at, int v) TACHY_INLINED { store(relu(biased(sum, v)), block.c + at); });
      } else if (block.ending == Ending::relu_grad) {
        each([&](V sum, int64_t at, int)
                 TACHY_INLINED { store(relu_grad(sum, load(block.other + at)), block.c + at); });
      } else if (block.ending == Ending::bias) {
        each([&](V sum, int64_t at, int v) TACHY_INLINED { store(biased(sum, v), block.c + at); });
      } else {
        each([&](V sum, int64_t at, int) TACHY_INLINED { store(sum, block.c + at); });
      }
    }
  }
}

using TileFunction = void (*)(const Block&, int64_t, int64_t);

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
void run_block(const Block& block, int64_t m, int64_t vectors) {
  const int64_t tiles = (m + tile_rows(vectors) - 1) / tile_rows(vectors);
  const int64_t rows = m / tiles;
  const int64_t taller = m % tiles;
  if (taller > 0) kTiles[vectors - 1][rows](block, 0, taller);
  kTiles[vectors - 1][rows - 1](block, taller * (rows + 1), tiles - taller);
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

/// Transposes a full square of kLanes, whose rows are `from_stride` apart.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
#if HWY_TARGET == HWY_AVX2
  // Shuffles across the halves of a register are slow, so the loads do that part.
  const Half<Floats> halves;
  for (int64_t i = 0; i < kLanes; i += 4) {
    V x[4];
    unrolled<4>([&](auto c) TACHY_INLINED {
      x[c] = Combine(kFloats, LoadU(halves, from + (c + 4) * from_stride + i),
                     LoadU(halves, from + c * from_stride + i));
    });
    unrolled<2>([&](auto) TACHY_INLINED {
      const V mixed[4] = {InterleaveLower(kFloats, x[0], x[2]), InterleaveUpper(kFloats, x[0], x[2]),
                          InterleaveLower(kFloats, x[1], x[3]), InterleaveUpper(kFloats, x[1], x[3])};
      unrolled<4>([&](auto c) TACHY_INLINED { x[c] = mixed[c]; });
    });
    unrolled<4>([&](auto r) TACHY_INLINED { store(x[r], to + (i + r) * to_stride); });
  }
#else
  V square[kLanes];
  unrolled<kLanes>([&](auto c) TACHY_INLINED { square[c] = load(from + c * from_stride); });
  deal(square);
  unrolled<kLanes>([&](auto r) TACHY_INLINED { store(square[r], to + r * to_stride); });
#endif
}

/// Copies `rows` by `columns` of `x` into rows that are `stride` apart, and pads each with zeros to whole
/// vectors.
void pack(const Matrix<float> x, int64_t rows, int64_t columns, float* out, int64_t stride) {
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
      if (width == kLanes && height == kLanes) {
        transpose_square(from, x.column_stride, to, stride);
        continue;
      }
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

void finish(const P& p) {
  if (p.bias == nullptr && p.addend == nullptr && p.activation == Fn::copy) return;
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

/// One panel whose last vector is not full, through a buffer in which it is.
void run_ragged(Block block, int64_t m, int64_t width, int64_t vectors) {
  constexpr int64_t kRows = 48;
  alignas(64) float buffer[kRows * kPanel];
  float* c = std::exchange(block.c, buffer);
  const int64_t c_stride = std::exchange(block.c_stride, kPanel);
  for (int64_t row = 0; row < m; row += kRows, c += kRows * c_stride) {
    const int64_t rows = std::min(kRows, m - row);
    if (block.continues) pack({c, c_stride, 1}, rows, width, buffer, kPanel);
    run_block(block, rows, vectors);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; j += kLanes)
        store(load(buffer + i * kPanel + j), c + i * c_stride + j, std::min(kLanes, width - j));
    }
    if (row + kRows < m) block.a.data += kRows * block.a.row_stride;
  }
}

/// Takes from the epilogue of `p` what a tile can do, and says what that is.
Ending take_ending(P& p, const float*& other) {
  if (p.bias != nullptr) {
    other = std::exchange(p.bias, nullptr);
    if (p.addend != nullptr || p.activation != Fn::relu) return Ending::bias;
    p.activation = Fn::copy;
    return Ending::bias_relu;
  }
  if (p.addend != nullptr || p.activation != Fn::relu_grad) return Ending::none;
  other = p.y;
  p.activation = Fn::copy;
  return Ending::relu_grad;
}

/// For whole panels that fit the packing buffer, or one narrower panel.
void run_columns(P p) {
  alignas(64) float packed[kPackedFloats];
  const int64_t width = std::min(p.n, kPanel);
  const int64_t vectors = (width + kLanes - 1) / kLanes;
  const bool ragged = width % kLanes != 0;
  // Rows that lie far apart crowd into a few sets of the cache, which matters once they are read often.
  const bool in_place = p.b.column_stride == 1 && !ragged && (p.b.row_stride <= 64 || p.m <= 16);
  Block block{p.a,        packed, vectors * kLanes, 0,      p.n / width, 0, p.c,
              p.c_stride, false,  Ending::none,     nullptr};
  int64_t k = 0;
  do {
    block.depth = std::min(kDepth, p.k - k);
    block.a.data = p.a.data + k * p.a.column_stride;
    block.continues = k > 0 || p.accumulates;
    const float* b = p.b.data + k * p.b.row_stride;
    if (in_place) {
      block.b = b;
      block.b_stride = p.b.row_stride;
      block.b_panel = kPanel;
    } else {
      block.b_panel = block.depth * kPanel;
      for (int64_t i = 0; i < block.panels; ++i) {
        pack({b + i * kPanel * p.b.column_stride, p.b.row_stride, p.b.column_stride}, block.depth, width,
             packed + i * block.b_panel, block.b_stride);
      }
    }
    k += block.depth;
    if (k == p.k && !ragged) block.ending = take_ending(p, block.other);
    ragged ? run_ragged(block, p.m, width, vectors) : run_block(block, p.m, vectors);
  } while (k < p.k);
  finish(p);
}

int64_t packed_columns(int64_t k) { return kDepth / std::clamp<int64_t>(k, 1, kDepth) * kPanel; }

void tiles(const P& p) {
  // A band of a is read once for each run of columns, so it should stay in the second-level cache.
  constexpr int64_t kBand = 384;
  const int64_t most = packed_columns(p.k);
  for (int64_t row = 0; row < p.m; row += kBand) {
    for (int64_t column = 0; column < p.n;) {
      const int64_t left = p.n - column;
      const int64_t width = left < kPanel ? left : std::min(most, left / kPanel * kPanel);
      run_columns(p.block(row, std::min(kBand, p.m - row), column, width));
      column += width;
    }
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

constexpr GemmKernels kTable{kLanes, kPanel, packed_columns, tiles, dots, swapped, finish};

}  // namespace
}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {
const PerTarget<GemmKernels> kGemmKernels = TACHY_PER_TARGET(kTable);
}
#endif
