// Matrix products in register tiles. A tile sums its k terms in order, so the blocking changes no bit.

#include <utility>

#include <tachy/kernels/cpu/simd/gemm.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/dots-inl.h>
#include <tachy/kernels/cpu/simd/math-inl.h>
#include <tachy/kernels/cpu/simd/pack-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

using detail::Fn;
using P = Product<float>;

/// The rows of b that are packed at a time.
constexpr int64_t kMaxDepth = 256;
constexpr int64_t kDepth = std::min(kPackedFloats / kPanel, kMaxDepth);
/// The rows of b that are read unpacked at a time. They and their part of a fit the first-level cache.
constexpr int64_t kInPlaceDepth = 64;
/// The floats and the columns of b that a large product packs at a time, on the stack.
constexpr int64_t kWideFloats = 64 * 1024;
constexpr int64_t kWideColumns = 512;

constexpr int tile_rows(int64_t vectors) { return vectors * 2 <= kVectors ? 8 : 6; }

/// The epilogues that a tile applies in its registers. Any other takes a pass of its own.
enum class PostOp : uint8_t { none, bias, bias_relu, relu_grad };

/// A block of a product: adjacent panels, in whole vectors, over `depth` steps of k.
struct Block {
  Matrix<float> a;
  const float* b;
  int64_t b_stride;
  /// The stride between panels of b.
  int64_t b_panel;
  int64_t panels;
  int64_t depth;
  float* c;
  int64_t c_stride;
  /// Whether c holds the sums of earlier terms.
  bool continues;
  PostOp post_op;
  /// The post-op's operand: the bias, or y for relu_grad.
  const float* other;
  /// How far a panel's last vector reaches back into the one before, whose sums it computes again.
  int64_t overlap = 0;
};

/// The micro-kernel: computes `count` rows of tiles from row `first` down. A call or a masked access in it
/// would make the compiler spill the sums.
template <int kRows, int kWidth>
void run_tiles(const Block& given, int64_t first, int64_t count) {
  const Block block = given;
  const int64_t c_row = block.c_stride;
  const auto column = [last = (kWidth - 1) * kLanes - block.overlap](int v)
                          TACHY_INLINED { return kWidth > 1 && v == kWidth - 1 ? last : v * kLanes; };
  for (int64_t row = first; row < first + count * kRows; row += kRows) {
    for (int64_t panel = 0; panel < block.panels; ++panel) {
      V sums[kRows][kWidth];
      const int64_t corner = row * c_row + panel * kPanel;

      const auto each = [&](const auto& body) TACHY_INLINED {
        int64_t at = corner;
        asm("" : "+r"(at));  // or the compiler keeps each address in a counter of its own, on the stack
        unrolled<kRows>([&](auto r) TACHY_INLINED {
          unrolled<kWidth>([&](auto v) TACHY_INLINED { body(sums[r][v], at + column(v), v); });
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
        unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = load(b + column(v)); });
        unrolled<kRows>([&](auto r) TACHY_INLINED {
          const V left = splat(a[r * block.a.row_stride]);
          unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = MulAdd(left, right[v], sums[r][v]); });
        });
      }

      const auto biased = [&](V sum, int v) TACHY_INLINED {
        return Add(sum, load(block.other + panel * kPanel + column(v)));
      };
      if (block.post_op == PostOp::bias_relu) {
        each([&](V sum, int64_t at, int v) TACHY_INLINED { store(relu(biased(sum, v)), block.c + at); });
      } else if (block.post_op == PostOp::relu_grad) {
        each([&](V sum, int64_t at, int)
                 TACHY_INLINED { store(relu_grad(sum, load(block.other + at)), block.c + at); });
      } else if (block.post_op == PostOp::bias) {
        each([&](V sum, int64_t at, int v) TACHY_INLINED { store(biased(sum, v), block.c + at); });
      } else {
        each([&](V sum, int64_t at, int) TACHY_INLINED { store(sum, block.c + at); });
      }
    }
  }
}

/// For whole panels with so small a k that b stays in registers. It gives the same bits as run_tiles().
template <int kTerms>
void run_shallow(const Block& given, int64_t m) {
  const Block block = given;
  for (int64_t panel = 0; panel < block.panels; ++panel) {
    V right[kTerms][kVectors];
    unrolled<kTerms * kVectors>([&](auto i) TACHY_INLINED {
      right[i / kVectors][i % kVectors] =
          load(block.b + panel * block.b_panel + i / kVectors * block.b_stride + i % kVectors * kLanes);
    });
    const auto each_row = [&](const auto& end) TACHY_INLINED {
      const float* a = block.a.data;
#pragma GCC unroll 2
      for (int64_t row = 0, at = panel * kPanel; row < m;
           ++row, a += block.a.row_stride, at += block.c_stride) {
        V sums[kVectors];
        unrolled<kTerms>([&](auto k) TACHY_INLINED {
          const V left = splat(a[k * block.a.column_stride]);
          unrolled<kVectors>(
              [&](auto v) TACHY_INLINED { sums[v] = MulAdd(left, right[k][v], k == 0 ? zero() : sums[v]); });
        });
        unrolled<kVectors>([&](auto v) TACHY_INLINED {
          store(end(sums[v], at + v * kLanes, v), block.c + at + v * kLanes);
        });
      }
    };
    if (block.post_op == PostOp::relu_grad) {
      each_row([&](V sum, int64_t at, int) TACHY_INLINED { return relu_grad(sum, load(block.other + at)); });
    } else if (block.post_op == PostOp::none) {
      each_row([&](V sum, int64_t, int) TACHY_INLINED { return sum; });
    } else {
      V bias[kVectors];
      unrolled<kVectors>([&](auto v)
                             TACHY_INLINED { bias[v] = load(block.other + panel * kPanel + v * kLanes); });
      block.post_op == PostOp::bias
          ? each_row([&](V sum, int64_t, int v) TACHY_INLINED { return Add(sum, bias[v]); })
          : each_row([&](V sum, int64_t, int v) TACHY_INLINED { return relu(Add(sum, bias[v])); });
    }
  }
}

constexpr std::array kShallow{run_shallow<1>, run_shallow<2>, run_shallow<3>, run_shallow<4>};

/// The part of a block from `row` down.
Block from_row(Block block, int64_t row) {
  block.a.data += row * block.a.row_stride;
  block.c += row * block.c_stride;
  if (block.post_op == PostOp::relu_grad) block.other += row * block.c_stride;
  return block;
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

/// Covers m rows with tiles whose heights differ by at most one. A short last tile would be latency-bound.
void run_block(const Block& block, int64_t m, int64_t vectors) {
  // run_shallow() goes down the columns, which is slow if the rows are long.
  if (block.depth > 0 && block.depth <= std::ssize(kShallow) && vectors == kVectors && block.overlap == 0 &&
      !block.continues && block.c_stride <= 128)
    return kShallow[block.depth - 1](block, m);
  const int64_t tiles = tile_rows(vectors) == 8 ? (m + 7) / 8 : (m + 5) / 6;
  const int64_t rows = m / tiles;
  const int64_t taller = m % tiles;
  if (taller > 0) kTiles[vectors - 1][rows](block, 0, taller);
  kTiles[vectors - 1][rows - 1](block, taller * (rows + 1), tiles - taller);
}

void finish(const P& p) {
  if (p.bias == nullptr && p.addend == nullptr && p.activation == Fn::copy) return;
  // Without a bias, rows that follow one another are one row.
  const bool flat = p.c_stride == p.n && (p.bias == nullptr || p.n == 1);
  const int64_t width = flat ? p.m * p.n : p.n;
  if (width <= 4 && p.bias != nullptr && p.addend == nullptr && p.activation == Fn::copy) {
    // A masked store for each row would cost more than the product.
    for (int64_t j = 0; j < p.n; ++j) {
      const float bias = p.bias[j];
#pragma GCC unroll 4
      for (int64_t row = 0; row < p.m; ++row) p.c[row * p.c_stride + j] += bias;
    }
    return;
  }
  const P own = p;  // no store can alias a local copy
  const auto apply = [&](int64_t at, int64_t column, auto... part) TACHY_INLINED {
    V x = load(own.c + at, part...);
    if (own.bias != nullptr) x = Add(x, flat ? splat(*own.bias) : load(own.bias + column, part...));
    if (own.addend != nullptr) x = Add(x, load(own.addend + at, part...));
    if (own.activation == Fn::relu) x = relu(x);
    if (own.activation == Fn::tanh) x = tanh(x);
    if (own.activation == Fn::relu_grad) x = relu_grad(x, load(own.y + at, part...));
    if (own.activation == Fn::tanh_grad) x = tanh_grad(x, load(own.y + at, part...));
    store(x, own.c + at, part...);
  };
  for (int64_t row = 0; row < (flat ? 1 : own.m); ++row) {
    int64_t j = 0;
    for (; j + kLanes <= width; j += kLanes) apply(row * own.c_stride + j, j);
    if (j < width) apply(row * own.c_stride + j, j, width - j);
  }
}

/// Computes panels of any width. One that is narrower than a vector goes through a buffer.
void run_panels(Block block, int64_t m, int64_t width) {
  if (width >= kLanes) {
    block.overlap = -width & (kLanes - 1);
    return run_block(block, m, (width + block.overlap) / kLanes);
  }
  constexpr int64_t kRows = 48;
  alignas(64) float buffer[kRows * kLanes];
  float* c = std::exchange(block.c, buffer);
  const int64_t c_stride = std::exchange(block.c_stride, kLanes);
  for (int64_t row = 0; row < m; row += kRows, c += kRows * c_stride) {
    const int64_t rows = std::min(kRows, m - row);
    if (block.continues) pack({c, c_stride, 1}, rows, width, buffer, kLanes);
    run_block(block, rows, 1);
    for (int64_t i = 0; i < rows; ++i) store(load(buffer + i * kLanes), c + i * c_stride, width);
    if (row + kRows < m) block.a.data += kRows * block.a.row_stride;
  }
}

/// Removes from the epilogue of `p` the part that a tile can apply, and returns that part.
PostOp take_post_op(P& p, const float*& other) {
  if (p.bias != nullptr) {
    other = std::exchange(p.bias, nullptr);
    if (p.addend != nullptr || p.activation != Fn::relu) return PostOp::bias;
    p.activation = Fn::copy;
    return PostOp::bias_relu;
  }
  if (p.addend != nullptr || p.activation != Fn::relu_grad) return PostOp::none;
  other = p.y;
  p.activation = Fn::copy;
  return PostOp::relu_grad;
}

/// A length, at most `most`, that cuts `k` into runs that are all about as long.
int64_t even_run(int64_t k, int64_t most) {
  const int64_t runs = std::max<int64_t>((k + most - 1) / most, 1);
  return std::min(most, ((k + runs - 1) / runs + kLanes - 1) / kLanes * kLanes);
}

/// Calls `run` on a Block for each `depth` steps of k. Those rows of b are packed into `packed`, or read in
/// place if it is null. The columns of `p` are whole panels, or one narrower panel.
template <class Run>
HWY_INLINE void for_each_depth(P p, int64_t depth, float* packed, const Run& run) {
  const int64_t width = std::min(p.n, kPanel);
  const int64_t padded = (width + kLanes - 1) / kLanes * kLanes;
  Block block{p.a, packed, padded, 0, p.n / width, 0, p.c, p.c_stride, false, PostOp::none, nullptr};
  int64_t k = 0;
  do {
    block.depth = std::min(depth, p.k - k);
    block.a.data = p.a.data + k * p.a.column_stride;
    block.continues = k > 0 || p.accumulates;
    const float* b = p.b.data + k * p.b.row_stride;
    if (packed == nullptr) {
      block.b = b;
      block.b_stride = p.b.row_stride;
      block.b_panel = kPanel;
    } else {
      block.b_panel = block.depth * kPanel;
      pack_panels({b, p.b.row_stride, p.b.column_stride}, block.depth, width, block.panels, packed, padded);
    }
    k += block.depth;
    if (k == p.k && width >= kLanes) block.post_op = take_post_op(p, block.other);
    run(block);
  } while (k < p.k);
  finish(p);
}

/// Rows that lie far apart crowd into a few sets of the cache, which matters once they are read often.
bool has_near_rows(const Matrix<float>& b) { return b.column_stride == 1 && b.row_stride <= 64; }

/// Whether a copy of b would cost more than it saves. Loads that straddle cache lines are a little slow.
bool reads_in_place(const P& p) {
  constexpr int64_t kFewRows = 48;
  if (has_near_rows(p.b)) return p.b.row_stride % kLanes == 0 || p.m <= kFewRows;
  const bool stays_cached = kPanel >= 64 && p.b.row_stride % 64 != 0 && p.n * p.k <= 1 << 16;
  return p.b.column_stride == 1 && p.m <= (stays_cached ? kFewRows : 16);
}

/// Computes columns whose part of b stays in the first-level cache.
void run_columns(const P& p) {
  alignas(64) float packed[kPackedFloats];
  const int64_t width = std::min(p.n, kPanel);
  const bool in_place = width >= kLanes && reads_in_place(p);
  const int64_t depth =
      in_place && has_near_rows(p.b) && p.k > 2 * kInPlaceDepth ? even_run(p.k, kInPlaceDepth) : kDepth;
  for_each_depth(p, depth, in_place ? nullptr : packed,
                 [&](const Block& block) TACHY_INLINED { run_panels(block, p.m, width); });
}

/// Computes columns whose part of b stays in the second-level cache. A tile's rows of a stay in the first,
/// and serve the columns beyond the last whole panel too.
HWY_NOINLINE void run_wide_columns(const P& p) {
  constexpr int64_t kRows = tile_rows(kVectors);
  constexpr int64_t kStripTiles = 8;
  constexpr int64_t kRoom = (kRows + kLanes - 1) / kLanes * kLanes;
  alignas(64) float packed[kWideFloats];
  alignas(64) float packed_edge[kMaxDepth * kPanel];
  // An odd number of cache lines, so that the tiles fall into different sets.
  constexpr int64_t kPitch = kRoom * kMaxDepth + 16;
  alignas(64) float strip[kStripTiles * kPitch];
  const int64_t width = p.n / kPanel * kPanel;
  const P edge = p.block(0, p.m, width, p.n - width);
  int64_t k = 0;
  const auto run = [&](const Block& whole) TACHY_INLINED {
    if (edge.n > 0)
      pack({edge.b.data + k * p.b.row_stride, p.b.row_stride, p.b.column_stride}, whole.depth, edge.n,
           packed_edge, kPanel);
    k += whole.depth;
    const auto run_rows = [&](const Block& block, int64_t rows) TACHY_INLINED {
      run_block(block, rows, kVectors);
      if (edge.n == 0) return;
      run_panels({block.a, packed_edge, kPanel, 0, 1, block.depth, block.c + width, block.c_stride,
                  block.continues, PostOp::none, nullptr},
                 rows, edge.n);
    };
    // A tile of a transposed a would take a few floats from each of many lines, for each panel again.
    int64_t row = 0;
    while (p.a.row_stride == 1 && row + kRows + kRoom <= p.m) {
      const int64_t count = std::min(kStripTiles, (p.m - row - kRoom) / kRows);
      pack_strips<kRows, kRoom, kPitch, kStripTiles>(whole.a.data + row, p.a.column_stride, whole.depth,
                                                     count, strip);
      for (int64_t i = 0; i < count; ++i, row += kRows) {
        Block block = from_row(whole, row);
        block.a = {strip + i * kPitch, 1, kRoom};
        run_rows(block, kRows);
      }
    }
    for (constexpr int64_t kGroup = 4 * kRows; edge.n > 0 && row + 2 * kGroup <= p.m; row += kGroup)
      run_rows(from_row(whole, row), kGroup);
    run_rows(from_row(whole, row), p.m - row);
  };
  for_each_depth(p.block(0, p.m, 0, width),
                 even_run(p.k, std::min(kMaxDepth, kWideFloats / width / kLanes * kLanes)), packed, run);
  if (edge.n > 0) finish(edge);
}

bool is_large(const P& p) {
  return p.m > 16 && p.n >= 64 && p.k > 32 && (p.m + p.n) * p.k >= 40'000 && !has_near_rows(p.b) &&
         !reads_in_place(p);
}

/// The columns to compute at a time: as many as fit the packing buffer, unless b is read in place.
int64_t packed_columns(const P& p) {
  if (is_large(p)) return kWideColumns;
  const int64_t fitting = kDepth / std::clamp<int64_t>(p.k, 1, kDepth) * kPanel;
  return has_near_rows(p.b) && reads_in_place(p) && p.n <= 64 ? std::max<int64_t>(fitting, 64) : fitting;
}

void tiles(const P& p) {
  const int64_t whole = p.n / kPanel * kPanel;
  if (is_large(p)) {
    const int64_t most = (even_run(whole, kWideColumns) + kPanel - 1) / kPanel * kPanel;
    for (int64_t column = 0; column < whole; column += most)
      run_wide_columns(p.block(0, p.m, column, column + most < whole ? most : p.n - column));
    return;
  }
  // These rows of a are read once for each block of columns, so they should fit the second-level cache.
  constexpr int64_t kBlockRows = 384;
  const int64_t most = packed_columns(p);
  // The leftover columns are widened to a vector and computed first. The whole panels overwrite the overlap.
  const int64_t last =
      whole > 0 && whole < p.n && !p.accumulates ? std::max(p.n - whole, kLanes) : p.n - whole;
  for (int64_t row = 0; row < p.m; row += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, p.m - row);
    if (last > 0) run_columns(p.block(row, rows, p.n - last, last));
    for (int64_t column = 0; column < whole; column += most)
      run_columns(p.block(row, rows, column, std::min(most, whole - column)));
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

}  // namespace

const GemmKernels kGemmKernels{kLanes, kPanel, packed_columns, tiles, dots, swapped, finish};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(GemmKernels, gemm_kernels, kGemmKernels)
#endif
