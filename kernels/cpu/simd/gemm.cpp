// Matrix products in register tiles. A tile sums its k terms in order, so the blocking changes no bit.

#include <array>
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

/// The most rows of b that are packed at a time.
constexpr int64_t kMaxDepth = 256;

/// Whether a row of a panel spans several cache lines, so that a panel can be read in place at little loss.
constexpr bool kHasWidePanels = kPanel >= 4 * kLineFloats;

constexpr int tile_rows(int64_t vectors) { return vectors * 2 <= kVectors ? 8 : 6; }

/// Prefetches a block of a matrix in steps. It does nothing unless the rows or the columns are contiguous.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Matrix<float>& x, int64_t rows, int64_t columns, int64_t steps) : first_(x.data) {
    const bool by_rows = x.column_stride == 1;
    if (!by_rows && x.row_stride != 1) return;
    stride_ = by_rows ? x.row_stride : x.column_stride;
    length_ = by_rows ? columns : rows;
    count_ = by_rows ? rows : columns;
    pace_ = (count_ + steps - 1) / steps;
  }

  HWY_INLINE void step() {
    for (const int64_t end = std::min(count_, done_ + pace_); done_ < end; ++done_) {
      const float* run = first_ + done_ * stride_;
      for (int64_t j = 0; j < length_; j += kLineFloats) __builtin_prefetch(run + j);
      __builtin_prefetch(run + length_ - 1);
    }
  }

 private:
  /// The block is `count_` runs of `length_` floats that lie `stride_` apart. A step takes `pace_` runs.
  const float* first_ = nullptr;
  int64_t stride_ = 0;
  int64_t length_ = 0;
  int64_t count_ = 0;
  int64_t pace_ = 0;
  int64_t done_ = 0;
};

/// The later rows of a and of c, for which each tile takes a step.
struct Lookahead {
  HWY_NOINLINE void step() {
    a.step();
    c.step();
  }

  Prefetcher a;
  Prefetcher c;
};

/// The tiles of one height and width in a product whose b is packed, or is row-major and read in place.
struct Tiles {
  int64_t row;
  int64_t end_row;
  int64_t column;
  int64_t end_column;
  /// May be null.
  Lookahead* lookahead;
};

/// Loads `count` floats, and any values into the other lanes. Even without masks it makes no call.
HWY_INLINE V load_few(const float* from, int64_t count) {
#if TACHY_HAS_MASKS
  return load(from, count);
#else
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = from[std::min(i, count - 1)];
  return load(lanes);
#endif
}

/// The micro-kernel. It applies the epilogue, except tanh and its gradient. A call while it holds the sums
/// would make the compiler spill them. If the columns end within a vector, that vector overlaps the one
/// before, or is masked if it is the only one.
template <int kRows, int kWidth, bool kMasked = false>
void run_tiles(const P& given, const Tiles& tiles) {
  const P p = given;
  const int64_t width = std::min(tiles.end_column - tiles.column, kPanel);
  const auto place = [last = width - kLanes](int v)
                         TACHY_INLINED { return kWidth > 1 && v == kWidth - 1 ? last : v * kLanes; };
  const auto get = [width](const float* from)
                       TACHY_INLINED { return kMasked ? load(from, width) : load(from); };
  for (int64_t row = tiles.row; row < tiles.end_row; row += kRows) {
    for (int64_t column = tiles.column; column < tiles.end_column; column += kPanel) {
      if (tiles.lookahead != nullptr) tiles.lookahead->step();
      V sums[kRows][kWidth];
      const auto each = [&](auto* matrix, const auto& body) TACHY_INLINED {
        auto* at = matrix + row * p.c_stride + column;
        asm("" : "+r"(at));  // or the compiler keeps each address in a counter of its own, on the stack
        unrolled<kRows>([&](auto r) TACHY_INLINED {
          unrolled<kWidth>([&](auto v) TACHY_INLINED { body(sums[r][v], at + place(v), v); });
          at += p.c_stride;
        });
      };
      if (p.accumulates) {
        each(p.c, [&](V& sum, const float* at, int) TACHY_INLINED { sum = get(at); });
      } else {
        each(p.c, [&](V& sum, const float*, int) TACHY_INLINED { sum = zero(); });
      }

      const float* a = p.a.data + row * p.a.row_stride;
      const float* b = p.b.data + column * p.b.column_stride;
#pragma GCC unroll 2
      for (int64_t k = p.k; k > 0; --k, a += p.a.column_stride, b += p.b.row_stride) {
        V right[kWidth];
        unrolled<kWidth>([&](auto v)
                             TACHY_INLINED { right[v] = kMasked ? load_few(b, width) : load(b + place(v)); });
        unrolled<kRows>([&](auto r) TACHY_INLINED {
          const V left = splat(a[r * p.a.row_stride]);
          unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = MulAdd(left, right[v], sums[r][v]); });
        });
      }

      if (p.bias != nullptr) {
        each(p.c, [&](V& sum, const float*, int v)
                      TACHY_INLINED { sum = Add(sum, get(p.bias + column + place(v))); });
      }
      if (p.addend != nullptr)
        each(p.addend, [&](V& sum, const float* at, int) TACHY_INLINED { sum = Add(sum, get(at)); });
      if (p.activation == Fn::relu) {
        each(p.c, [&](V& sum, const float*, int) TACHY_INLINED { sum = relu(sum); });
      } else if (p.activation == Fn::relu_grad) {
        each(p.y, [&](V& sum, const float* at, int) TACHY_INLINED { sum = relu_grad(sum, get(at)); });
      }
      each(p.c,
           [&](V sum, float* at, int) TACHY_INLINED { kMasked ? store(sum, at, width) : store(sum, at); });
    }
  }
}

/// For whole panels with so small a k that b stays in registers. It gives the same bits as run_tiles().
template <int kTerms>
void run_shallow(const P& given, int64_t columns) {
  const P p = given;
  for (int64_t column = 0; column < columns; column += kPanel) {
    V right[kTerms][kVectors];
    unrolled<kTerms * kVectors>([&](auto i) TACHY_INLINED {
      right[i / kVectors][i % kVectors] =
          load(p.b.data + column * p.b.column_stride + i / kVectors * p.b.row_stride + i % kVectors * kLanes);
    });
    const auto each_row = [&](const auto& end) TACHY_INLINED {
      const float* a = p.a.data;
#pragma GCC unroll 2
      for (int64_t row = 0, at = column; row < p.m; ++row, a += p.a.row_stride, at += p.c_stride) {
        V sums[kVectors];
        unrolled<kTerms>([&](auto k) TACHY_INLINED {
          const V left = splat(a[k * p.a.column_stride]);
          unrolled<kVectors>(
              [&](auto v) TACHY_INLINED { sums[v] = MulAdd(left, right[k][v], k == 0 ? zero() : sums[v]); });
        });
        unrolled<kVectors>(
            [&](auto v) TACHY_INLINED { store(end(sums[v], at + v * kLanes, v), p.c + at + v * kLanes); });
      }
    };
    if (p.activation == Fn::relu_grad) {
      each_row([&](V sum, int64_t at, int) TACHY_INLINED { return relu_grad(sum, load(p.y + at)); });
    } else if (p.bias == nullptr) {
      each_row([&](V sum, int64_t, int) TACHY_INLINED { return sum; });
    } else {
      V bias[kVectors];
      unrolled<kVectors>([&](auto v) TACHY_INLINED { bias[v] = load(p.bias + column + v * kLanes); });
      p.activation == Fn::relu
          ? each_row([&](V sum, int64_t, int v) TACHY_INLINED { return relu(Add(sum, bias[v])); })
          : each_row([&](V sum, int64_t, int v) TACHY_INLINED { return Add(sum, bias[v]); });
    }
  }
}

constexpr std::array kShallow{run_shallow<1>, run_shallow<2>, run_shallow<3>, run_shallow<4>};

/// Whether run_shallow() has the product's epilogue, and pays. It goes down the columns, which is slow if the
/// rows are long.
bool is_shallow(const P& p) {
  return p.k > 0 && p.k <= std::ssize(kShallow) && p.c_stride <= 128 && !p.accumulates &&
         p.addend == nullptr && p.activation != (p.bias == nullptr ? Fn::relu : Fn::relu_grad);
}

using TilesByRows = std::array<void (*)(const P&, const Tiles&), 8>;

template <int kWidth, bool kMasked, int... kRows>
constexpr TilesByRows tiles_by_rows(std::integer_sequence<int, kRows...>) {
  return {run_tiles<kRows + 1, kWidth, kMasked>...};
}

template <int... kWidths>
constexpr auto tiles_by_width(std::integer_sequence<int, kWidths...>) {
  return std::array{
      tiles_by_rows < std::max(kWidths, 1),
      kWidths == 0 && (kLanes > 1) > (std::make_integer_sequence<int, tile_rows(kWidths)>())...};
}

/// The micro-kernels by their width in vectors, where 0 is less than one, and by their rows.
constexpr auto kTiles = tiles_by_width(std::make_integer_sequence<int, kVectors + 1>());

/// Covers m rows with tiles whose heights differ by at most one. A short last tile would be latency-bound.
HWY_INLINE void cover(const P& p, int64_t column, int64_t end_column, Lookahead* lookahead) {
  const int64_t width = std::min(end_column - column, kPanel);
  const int64_t vectors = width < kLanes ? 0 : (width + kLanes - 1) / kLanes;
  const int64_t count = tile_rows(vectors) == 8 ? (p.m + 7) / 8 : (p.m + 5) / 6;
  const int64_t rows = p.m / count;
  const int64_t taller = p.m % count * (rows + 1);
  if (taller > 0) kTiles[vectors][rows](p, {0, taller, column, end_column, lookahead});
  kTiles[vectors][rows - 1](p, {taller, p.m, column, end_column, lookahead});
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

/// Computes a product whose b is packed, or is row-major and read in place.
void run_block(const P& p, Lookahead* lookahead = nullptr) {
  const int64_t whole = p.n / kPanel * kPanel;
  if (whole > 0) is_shallow(p) ? kShallow[p.k - 1](p, whole) : cover(p, 0, whole, lookahead);
  if (whole < p.n) cover(p, whole, p.n, lookahead);
  if (p.activation != Fn::tanh && p.activation != Fn::tanh_grad) return;
  finish({.m = p.m, .n = p.n, .c = p.c, .c_stride = p.c_stride, .activation = p.activation, .y = p.y});
}

/// A length, at most `most`, that cuts `count` into parts that are all about as long. It is `count` itself or
/// a multiple of `unit`, as `most` is.
HWY_INLINE int64_t even_part(int64_t count, int64_t most, int64_t unit) {
  if (count <= most) return count;
  const int64_t parts = (count + most - 1) / most;
  return ((count + parts - 1) / parts + unit - 1) / unit * unit;
}

/// Calls `run` on the product of each block of b, of `depth` rows and `columns` columns. The block is packed
/// into `panels` first, unless that is null.
template <class Run>
HWY_INLINE void for_each_block(const P& p, int64_t depth, int64_t columns, float* panels, const Run& run) {
  for (int64_t column = 0; column < p.n; column += columns) {
    int64_t k = 0;
    do {
      P part = p.block(0, p.m, column, std::min(columns, p.n - column));
      part.k = std::min(depth, p.k - k);
      part.a.data += k * p.a.column_stride;
      part.b.data += k * p.b.row_stride;
      part.accumulates |= k > 0;
      k += part.k;
      if (k < p.k) {
        part.bias = part.addend = part.y = nullptr;
        part.activation = Fn::copy;
      }
      if (panels != nullptr) {
        const int64_t stride = std::min(kPanel, (part.n + kLanes - 1) / kLanes * kLanes);
        pack_panels(part.b, part.k, part.n, panels, stride);
        part.b = {panels, stride, part.k, true};
      }
      run(part);
    } while (k < p.k);
  }
}

/// Rows that lie far apart crowd into a few sets of the cache, which matters once they are read often.
bool has_near_rows(const Matrix<float>& b) {
  return !b.is_packed && b.column_stride == 1 && b.row_stride <= 64;
}

/// Whether b needs no copy, or one would cost more than it saves. Loads that straddle cache lines are a
/// little slow.
bool reads_in_place(const P& p) {
  constexpr int64_t kFewRows = 48;
  if (p.b.is_packed) return true;
  if (has_near_rows(p.b)) return p.b.row_stride % kLanes == 0 || p.m <= kFewRows;
  const bool stays_cached = kHasWidePanels && p.b.row_stride % 64 != 0 && p.n * p.k <= 1 << 16;
  return p.b.column_stride == 1 && p.m <= (stays_cached ? kFewRows : 16);
}

/// Keeps a block of b in the first-level cache, while the rows of a pass by.
HWY_NOINLINE void run_small(const P& p) {
  // These rows of a are read once for each block of columns, so they should fit the second-level cache.
  constexpr int64_t kBlockRows = 384;
  alignas(64) float panels[kPackedFloats];
  const bool in_place = reads_in_place(p);
  // Many rows of b in place should share the first-level cache with their part of a.
  const bool is_deep = in_place && has_near_rows(p.b) && p.k > 128 && std::max(p.m, p.n) > 32;
  const int64_t most = is_deep ? 64 : p.n * kMaxDepth <= kPackedFloats ? kMaxDepth : kPackedFloats / kPanel;
  const int64_t depth = even_part(p.k, std::min(most, kMaxDepth), kLineFloats);
  const int64_t columns = p.n <= 64 && (in_place || p.n <= kPanel)
                              ? p.n
                              : kPackedFloats / kPanel / std::max<int64_t>(depth, 1) * kPanel;
  const int64_t rows = even_part(p.m, kBlockRows, tile_rows(kVectors));
  for (int64_t row = 0; row < p.m; row += rows) {
    for_each_block(p.block(row, std::min(rows, p.m - row), 0, p.n), depth, columns,
                   in_place ? nullptr : panels, [&](const P& part) TACHY_INLINED { run_block(part); });
  }
}

/// run_small() for a b that is one block of one panel, where cutting would take as long as packing.
HWY_NOINLINE void run_one_panel(const P& p) {
  alignas(64) float panel[kPackedFloats];
  const int64_t stride = (p.n + kLanes - 1) / kLanes * kLanes;
  P packed = p;
  packed.b = {panel, stride, p.k, true};
  pack(p.b, p.k, p.n, panel, stride);
  run_block(packed);
}

/// Keeps a block of b in the second-level cache. A tile's rows of a stay in the first, for all its columns.
HWY_NOINLINE void run_large(const P& p) {
  constexpr int64_t kBlockFloats = 64 * 1024;
  constexpr int64_t kBlockColumns = 512;
  // A larger result does not stay in the second-level cache.
  constexpr int64_t kCachedFloats = 256 * 1024;
  // The rows of a that are taken at a time, except that the last strip takes in a short rest.
  constexpr int64_t kStripTiles = 8;
  constexpr int64_t kStripRows = kStripTiles * tile_rows(kVectors);
  // An odd number of cache lines, so that the rows fall into different sets.
  constexpr int64_t kPitch = kMaxDepth + kLineFloats;
  alignas(64) float panels[kBlockFloats];
  alignas(64) float strip[(kStripRows + kLineFloats) * kPitch];
  const bool is_transposed = p.a.row_stride == 1 && p.a.column_stride > kLineFloats;
  const auto run_strips = [&](const P& part) TACHY_INLINED {
    for (int64_t row = 0, rows = 0; row < p.m; row += rows) {
      rows = p.m - row <= kStripRows + kLineFloats ? p.m - row : kStripRows;
      P block = part.block(row, rows, 0, part.n);
      Lookahead next_strip;
      if (const int64_t later = std::min(kStripRows, p.m - row - rows); later > 0) {
        const P next = part.block(row + rows, later, 0, part.n);
        const int64_t steps = kStripTiles * ((part.n + kPanel - 1) / kPanel);
        next_strip.a = {next.a, later, next.k, steps};
        if (p.m * p.n > kCachedFloats) next_strip.c = {{next.c, p.c_stride, 1}, later, next.n, steps};
      }
      // A tile of a transposed a would take a few floats from each of many lines, for each panel again.
      if (is_transposed) {
        pack(block.a, rows, block.k, strip, kPitch);
        block.a = {strip, kPitch, 1};
      }
      run_block(block, &next_strip);
    }
  };
  // A strip that is copied should serve many columns, so its blocks are flatter.
  const int64_t depth = even_part(p.k, is_transposed ? kMaxDepth / 2 : kMaxDepth, kLineFloats);
  const int64_t columns =
      even_part(p.n, std::min(kBlockFloats / depth, kBlockColumns) / kPanel * kPanel, kPanel);
  for_each_block(p, depth, columns, reads_in_place(p) ? nullptr : panels, run_strips);
}

/// For rows so few that memory bounds the product. It reads a row-major b along a few of its rows at a time.
void run_flat(const P& p) {
  constexpr int64_t kResultFloats = 64 * 1024;
  const int64_t columns = even_part(p.n, kResultFloats / p.m / kPanel * kPanel, kPanel);
  for_each_block(p, p.m > 2 && kHasWidePanels ? 32 : 16, columns, nullptr,
                 [](const P& part) TACHY_INLINED { run_block(part); });
}

void tiles(const P& p) {
  if (p.m == 0 || p.n == 0) return;
  const bool in_place = reads_in_place(p);
  if (in_place && p.k * p.n <= kPackedFloats / 2) return run_block(p);
  if (!in_place && p.n <= kPanel && p.k * kPanel <= kPackedFloats) return run_one_panel(p);
  if (has_near_rows(p.b) || p.n <= 4 * kPanel) return run_small(p);
  if (in_place && !p.b.is_packed && p.k * p.n > 1 << 16)
    return p.m <= tile_rows(kVectors) || !kHasWidePanels ? run_flat(p) : run_large(p);
  // A transposed a whose columns share their sets of the cache is worth a copy even with few terms.
  const bool is_crowded = p.a.column_stride % 256 == 0 && p.k > 8;
  const bool is_large = p.k > 32 && (p.m + p.n) * p.k >= 40'000;
  if (p.m > (in_place ? 48 : 16) && (is_large || is_crowded)) return run_large(p);
  run_small(p);
}

void pack_factor(const Matrix<float>& b, int64_t k, int64_t n, float* out) {
  pack_panels(b, k, n, out, kPanel);
}

void swapped(const P& p) {
  alignas(64) float block[kPackedFloats / 2];
  const int64_t pitch =
      std::min<int64_t>(std::ssize(block) / p.n / kPanel, (p.m + kPanel - 1) / kPanel) * kPanel;
  for (int64_t row = 0; row < p.m; row += pitch) {
    const int64_t rows = std::min(pitch, p.m - row);
    tiles({.m = p.n,
           .n = rows,
           .k = p.k,
           .a = {p.b.data, p.b.column_stride, p.b.row_stride},
           .b = {p.a.data + row * p.a.row_stride, p.a.column_stride, p.a.row_stride},
           .c = block,
           .c_stride = pitch});
    if (p.n >= kLanes) {
      pack({block, 1, pitch}, rows, p.n, p.c + row * p.c_stride, p.c_stride);
      continue;
    }
    for (int64_t j = 0; j < p.n; ++j) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i) p.c[(row + i) * p.c_stride + j] = block[j * pitch + i];
    }
  }
}

}  // namespace

const GemmKernels kGemmKernels{kLanes, kPanel, pack_factor, tiles, dots, swapped, finish};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(GemmKernels, gemm_kernels, kGemmKernels)
#endif
