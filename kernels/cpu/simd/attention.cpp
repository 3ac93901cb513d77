// Attention by tiles, with an online softmax. A tile of scores has a row for each key and a lane for each
// query. So a query's maximum and sum need no shuffles, and keys and values are never transposed.

#include <array>
#include <bit>
#include <utility>

#include <tachy/kernels/cpu/pitch.h>
#include <tachy/kernels/cpu/product.h>
#include <tachy/kernels/cpu/simd/attention.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/lanes-inl.h>
#include <tachy/kernels/cpu/simd/loops-inl.h>
#include <tachy/kernels/cpu/simd/pack-inl.h>
#include <tachy/kernels/cpu/simd/softmax-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

using enum detail::AttentionOperand;
using detail::AttentionSizes;

/// The columns of a register tile. A strip of this many queries is also the grain at which masked scores are
/// skipped.
constexpr int64_t kStrip = 2 * kLanes;
/// The most rows of a register tile.
constexpr int kTileRows = kVectors == 4 ? 8 : 6;
/// A score of infinity counts as this, so that a softmax gives its limit.
constexpr float kLargest = std::numeric_limits<float>::max();

constexpr int64_t padded(int64_t count) { return (count + kMaxLanes - 1) / kMaxLanes * kMaxLanes; }

/// c = a * b, in whole vectors of columns; or with `keep`, c = c * keep + a * b, where that has a factor for
/// each column of a strip.
struct TileProduct {
  Matrix<float> a;
  HeadMatrix b;
  HeadMatrix c;
  int64_t depth;
  const float* keep = nullptr;
};

/// Computes `count` register tiles, from `row` down.
template <int kRows, int kWidth>
void multiply_tiles(const TileProduct& given, int64_t row, int64_t count, int64_t column) {
  const TileProduct p = given;
  for (; count > 0; --count, row += kRows) {
    V sums[kRows][kWidth];
    const auto each = [&](const auto& body) TACHY_INLINED {
      float* c = p.c.row(row) + column;
      unrolled<kRows>([&](auto r) TACHY_INLINED {
        unrolled<kWidth>([&](auto v) TACHY_INLINED { body(sums[r][v], c + v * kLanes, v); });
        c += p.c.stride;
      });
    };
    each([](V& sum, float*, int) TACHY_INLINED { sum = zero(); });
    const float* a = p.a.data + row * p.a.row_stride;
    const float* b = p.b.data + column;
    for (int64_t k = p.depth; k > 0; --k, a += p.a.column_stride, b += p.b.stride) {
      V right[kWidth];
      unrolled<kWidth>([&](auto v) TACHY_INLINED { right[v] = load(b + v * kLanes); });
      unrolled<kRows>([&](auto r) TACHY_INLINED {
        const V left = splat(a[r * p.a.row_stride]);
        unrolled<kWidth>([&](auto v) TACHY_INLINED { sums[r][v] = MulAdd(left, right[v], sums[r][v]); });
      });
    }
    if (p.keep == nullptr) {
      each([](V sum, float* c, int) TACHY_INLINED { store(sum, c); });
    } else {
      each([&](V sum, float* c, int v)
               TACHY_INLINED { store(MulAdd(load(c), load(p.keep + v * kLanes), sum), c); });
    }
  }
}

template <int kWidth, int... kRows>
constexpr auto tiles_of_width(std::integer_sequence<int, kRows...>) {
  return std::array{multiply_tiles<kRows + 1, kWidth>...};
}

/// Covers the rows with tiles whose heights differ by at most one. A short last tile would be latency-bound.
void multiply(const TileProduct& p, int64_t rows, int64_t columns) {
  constexpr auto kHeights = std::make_integer_sequence<int, kTileRows>();
  static constexpr std::array kKernels{tiles_of_width<1>(kHeights), tiles_of_width<2>(kHeights)};
  const auto tiles = static_cast<uint32_t>(rows + kTileRows - 1) / kTileRows;
  const int64_t height = static_cast<uint32_t>(rows) / tiles;
  const int64_t taller = rows - height * tiles;
  for (int64_t column = 0; column < columns; column += kStrip) {
    const auto& kernels = kKernels[columns - column > kLanes];
    if (taller > 0) kernels[height](p, 0, taller, column);
    kernels[height - 1](p, taller * (height + 1), tiles - taller, column);
  }
}

/// Copies rows, times a factor, into scratch memory, whose rows are whole vectors.
void load_rows(HeadMatrix from, int64_t rows, int64_t size, float factor, HeadMatrix to) {
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector(0, size, [&](int64_t j, auto... part) TACHY_INLINED {
      store(Mul(load(from.row(i) + j, part...), splat(factor)), to.row(i) + j);
    });
  }
}

/// Adds rows of scratch memory, times a factor, to those of an operand.
void add_rows(HeadMatrix from, int64_t rows, int64_t size, float factor, HeadMatrix to) {
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector(0, size, [&](int64_t j, auto... part) TACHY_INLINED {
      store(MulAdd(load(from.row(i) + j), splat(factor), load(to.row(i) + j, part...)), to.row(i) + j,
            part...);
    });
  }
}

/// `to` is scratch memory. Its columns beyond `rows` may hold anything, since no lane affects another.
void transpose_rows(HeadMatrix from, int64_t rows, int64_t size, HeadMatrix to) {
  pack({from.data, 1, from.stride}, size, rows, to.data, to.stride);
}

/// The matrices of one thread. With no memory it only counts their floats.
struct Scratch {
  Scratch(const AttentionSizes& n, float* memory) {
    const auto take = [&](int64_t height, int64_t stride) {
      const size_t start = std::exchange(floats, floats + height * stride);
      return HeadMatrix{memory == nullptr ? nullptr : memory + start, stride};
    };
    const int64_t widest = padded(std::max(n.key_size, n.value_size));
    const int64_t queries = std::min(n.queries, kTileQueries);
    const int64_t pitch = pitch_for(queries);
    k = take(kTileKeys, padded(n.key_size));
    v = take(kTileKeys, padded(n.value_size));
    q_columns = take(n.key_size, pitch);
    sums = take(n.is_grad ? n.key_size : n.value_size, pitch);
    weights = take(kTileKeys, n.is_grad ? pitch : kStrip);
    rows = take(std::max(queries, kTileKeys), widest);
    bias = take(n.has_mask ? kStrip : 0, kTileKeys);
    bias_columns = take(n.has_mask ? kTileKeys : 0, kStrip);
    if (!n.is_grad) return;
    q = take(queries, padded(n.key_size));
    g = take(queries, padded(n.value_size));
    g_columns = take(n.value_size, pitch);
    score_grads = take(kTileKeys, pitch);
  }

  size_t floats = 0;
  /// Copies of the tile's rows. k is scaled, and g is the gradient of the result over each query's sum.
  HeadMatrix q, k, v, g;
  /// These have a column for each query. `sums` is the result, or the gradient of q.
  HeadMatrix q_columns, g_columns, sums, weights, score_grads;
  /// A matrix on its way to an operand.
  HeadMatrix rows;
  /// A strip of the mask, as it is added to the scores.
  HeadMatrix bias, bias_columns;
};

HWY_INLINE HeadMatrix from_column(HeadMatrix x, int64_t column) { return {x.data + column, x.stride}; }

/// The scores of some queries, at most a strip, with some keys, at most those of a tile.
struct Strip {
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
};

enum class Masked : uint8_t { none, some, all };

/// Writes what the mask adds to each score of a strip, with a row for each query.
template <class T>
Masked read_mask_as(const HeadMask& mask, const Strip strip, HeadMatrix bias) {
  // The loops work on bits, so that the compiler may vectorise them.
  constexpr auto kHidden = std::bit_cast<uint32_t>(-kInfinity);
  uint32_t adds = 0;
  uint32_t shows = 0;
  const auto read = [&](const T* from, int64_t stride, float* to) TACHY_INLINED {
    for (int64_t j = 0; j < strip.keys; ++j) {
      uint32_t bits = 0;
      if constexpr (std::is_same_v<T, float>) {
        bits = std::bit_cast<uint32_t>(from[j * stride]);
      } else {
        bits = from[j * stride] == 0 ? kHidden : 0;
      }
      adds |= bits;
      shows |= bits ^ kHidden;
      to[j] = std::bit_cast<float>(bits);
    }
  };
  for (int64_t i = 0; i < strip.queries; ++i) {
    const T* from = static_cast<const T*>(mask.data) + (strip.first_query + i) * mask.query_stride +
                    strip.first_key * mask.key_stride;
    if (i > 0 && mask.query_stride == 0) {
      if (adds == 0 || shows == 0) break;
      std::copy_n(bias.data, strip.keys, bias.row(i));
    } else {
      mask.key_stride == 1 ? read(from, 1, bias.row(i)) : read(from, mask.key_stride, bias.row(i));
    }
  }
  return adds == 0 ? Masked::none : shows == 0 ? Masked::all : Masked::some;
}

Masked read_mask(const AttentionHead& head, const Strip& strip, HeadMatrix bias) {
  if (!head.sizes.has_mask) return Masked::none;
  return head.mask.is_bool ? read_mask_as<uint8_t>(head.mask, strip, bias)
                           : read_mask_as<float>(head.mask, strip, bias);
}

/// A hidden score is minus infinity even if it was NaN.
HWY_INLINE V biased(V score, V bias) {
  return IfThenElse(Eq(bias, splat(-kInfinity)), bias, Add(score, bias));
}

/// Whether the queries are too few to fill the lanes, as in decoding. Each then takes its scores alone.
bool has_few_queries(const AttentionSizes& n) { return n.queries <= kLanes / 4; }

/// The scores of a query with `count` keys, at most kLanes, before any mask. Other lanes repeat the last.
HWY_INLINE V scores_alone(const AttentionHead& head, int64_t query, int64_t key, int64_t count) {
  const float* const q = head[kQueries].row(query);
  const HeadMatrix keys = head[kKeys].from_row(key);
  const int64_t size = head.sizes.key_size;
  V sums[kLanes];
  for (int64_t r = 0; r < kLanes; ++r) {
    const float* const k = keys.row(std::min(r, count - 1));
    V sum = zero();
    for_each_vector(0, size, [&](int64_t j, auto... part) TACHY_INLINED {
      sum = MulAdd(load(q + j, part...), load(k + j, part...), sum);
    });
    sums[r] = sum;
  }
  return Mul(fold_lanes([&](int64_t r) TACHY_INLINED { return sums[r]; }, Plus()), splat(head.sizes.scale));
}

/// Writes a strip's scores, unless the mask hides them all. Its queries start at that column of the scratch.
bool compute_scores(const AttentionHead& head, const Scratch& s, const Strip strip, int64_t column,
                    const HeadMatrix scores) {
  const Masked masked = read_mask(head, strip, s.bias);
  if (masked == Masked::all) return false;
  if (has_few_queries(head.sizes)) {
    // They must round as in attend_alone(), or a large score would miss the maximum that it has saved.
    for (int64_t i = 0; i < strip.queries; ++i) {
      for (int64_t j = 0; j < strip.keys; j += kLanes) {
        const int64_t count = std::min(kLanes, strip.keys - j);
        float own[kLanes];
        store(scores_alone(head, strip.first_query + i, strip.first_key + j, count), own);
        for (int64_t r = 0; r < count; ++r) scores.row(j + r)[i] = own[r];
      }
    }
  } else {
    multiply({{s.k.data, s.k.stride, 1}, from_column(s.q_columns, column), scores, head.sizes.key_size},
             strip.keys, strip.queries);
  }
  if (masked == Masked::some) transpose_rows(s.bias, strip.queries, strip.keys, s.bias_columns);
  for (int64_t i = 0; i < strip.queries; i += kLanes) {
    for (int64_t j = 0; masked == Masked::some && j < strip.keys; ++j)
      store(biased(load(scores.row(j) + i), load(s.bias_columns.row(j) + i)), scores.row(j) + i);
    const int64_t diagonal = strip.first_query + i - strip.first_key;
    for (int64_t j = std::max<int64_t>(diagonal + 1, 0); head.sizes.causal && j < strip.keys; ++j) {
      const auto is_earlier = FirstN(kFloats, std::min(j - diagonal, kLanes));
      store(IfThenElse(is_earlier, splat(-kInfinity), load(scores.row(j) + i)), scores.row(j) + i);
    }
  }
  return true;
}

/// A block of queries, and its tiles.
struct QueryBlock {
  QueryBlock(const AttentionSizes& n, int64_t first_query)
      : first(first_query),
        count(std::min(kTileQueries, n.queries - first)),
        keys(n.causal ? std::min(n.keys, first + count) : n.keys),
        causal(n.causal) {}

  int64_t keys_from(int64_t key) const { return std::min(kTileKeys, keys - key); }
  /// The first column whose strip may see the key.
  int64_t first_column(int64_t key) const { return causal ? std::max<int64_t>(key - first, 0) : 0; }
  Strip strip(int64_t column, int64_t key) const {
    const int64_t query = first + column;
    return {query, std::min(kStrip, count - column), key,
            causal ? std::min(keys_from(key), query + kStrip - key) : keys_from(key)};
  }

  int64_t first;
  int64_t count;
  /// The keys that any of its queries may see.
  int64_t keys;
  bool causal;
};

void load_tile(const AttentionHead& head, const Scratch& s, int64_t key, int64_t keys) {
  load_rows(head[kKeys].from_row(key), keys, head.sizes.key_size, head.sizes.scale, s.k);
  load_rows(head[kValues].from_row(key), keys, head.sizes.value_size, 1, s.v);
}

/// The statistics of the scores so far: of a query in each lane, or of one query in all.
struct RunningSoftmax {
  /// The maximum starts finite, so that hidden scores get weights of 0.
  HWY_INLINE RunningSoftmax() : top(splat(-kLargest)), total(zero()) {}

  /// Replaces `count` vectors of scores by their weights, and returns the factor of the earlier weights.
  template <bool kOneQuery>
  HWY_INLINE V take(const HeadMatrix scores, int64_t count) {
    V greatest = load(scores.row(count - 1));
    V other = top;
    for (int64_t j = 0; j + 1 < count; j += 2) {
      greatest = Max(greatest, load(scores.row(j)));
      other = Max(other, load(scores.row(j + 1)));
    }
    greatest = Max(greatest, other);
    if constexpr (kOneQuery) greatest = MaxOfLanes(kFloats, greatest);
    if (!AllFalse(kFloats, Gt(greatest, splat(kLargest)))) {
      greatest = at_most(greatest, kLargest);
      for (int64_t j = 0; j < count; ++j) store(at_most(load(scores.row(j)), kLargest), scores.row(j));
    }
    V sum = zero();
    for (int64_t j = 0; j < count; ++j) {
      const V weight = exp_of_negative(Sub(load(scores.row(j)), greatest));
      store(weight, scores.row(j));
      sum = Add(sum, weight);
    }
    if constexpr (kOneQuery) sum = SumOfLanes(kFloats, sum);
    const V keep = exp_of_negative(Sub(top, greatest));
    top = greatest;
    total = MulAdd(total, keep, sum);
    return keep;
  }

  HWY_INLINE V inverse() const { return IfThenZeroElse(Eq(total, zero()), Div(splat(1), total)); }

  V top;
  V total;
};

/// x times the reciprocal of a query's sum. For a query that sees no key that is 0, even if x is not finite.
HWY_INLINE V normalised(V x, float inverse) { return inverse == 0 ? zero() : Mul(x, splat(inverse)); }

void write_query(const AttentionHead& head, int64_t query, const float* sums, float top, float inverse) {
  float* const out = head[kAttended].row(query);
  for_each_vector(0, head.sizes.value_size, [&](int64_t j, auto... part) TACHY_INLINED {
    store(normalised(load(sums + j), inverse), out + j, part...);
  });
  head[kScoreStatistics].row(query)[0] = top;
  head[kScoreStatistics].row(query)[1] = inverse;
}

/// The forward pass for one of a few queries. It reads the keys and the values where they lie.
void attend_alone(const AttentionHead& head, const Scratch& s, int64_t query) {
  const AttentionSizes n = head.sizes;
  float* const sums = s.v.data;
  HWY_ALIGN float weights[kTileKeys];
  std::fill_n(sums, padded(n.value_size), 0);
  RunningSoftmax softmax;
  const int64_t seen = n.causal ? std::min(n.keys, query + 1) : n.keys;
  for (int64_t key = 0; key < seen; key += kTileKeys) {
    const int64_t keys = std::min(kTileKeys, seen - key);
    const Masked masked = read_mask(head, {query, 1, key, keys}, s.bias);
    if (masked == Masked::all) continue;
    for (int64_t j = 0; j < keys; j += kLanes) {
      const int64_t count = std::min(kLanes, keys - j);
      V scores = scores_alone(head, query, key + j, count);
      if (masked == Masked::some) scores = biased(scores, load(s.bias.data + j));
      store(IfThenElse(FirstN(kFloats, count), scores, splat(-kInfinity)), weights + j);
    }
    const V keep = softmax.take<true>({weights, kLanes}, (keys + kLanes - 1) / kLanes);
    const HeadMatrix v = head[kValues].from_row(key);
    // A few rows at a time, so that the values are read in nearly the order of their addresses.
    for (int64_t j = 0; j < n.value_size; j += kLanes) store(Mul(load(sums + j), keep), sums + j);
    for (int64_t first = 0; first < keys; first += 8) {
      const int64_t end = std::min(first + 8, keys);
      for_each_vector(0, n.value_size, [&](int64_t j, auto... part) TACHY_INLINED {
        V sum = zero();
        for (int64_t i = first; i < end; ++i)
          sum = MulAdd(splat(weights[i]), load(v.row(i) + j, part...), sum);
        store(Add(load(sums + j), sum), sums + j);
      });
    }
  }
  write_query(head, query, sums, GetLane(softmax.top), GetLane(softmax.inverse()));
}

void attend(const AttentionHead& head, int64_t first_query, float* memory) {
  const AttentionSizes& n = head.sizes;
  const Scratch s(n, memory);
  const QueryBlock block(n, first_query);
  if (has_few_queries(n)) {
    for (int64_t query = 0; query < n.queries; ++query) attend_alone(head, s, query);
    return;
  }
  transpose_rows(head[kQueries].from_row(block.first), block.count, n.key_size, s.q_columns);
  std::fill_n(s.sums.data, n.value_size * s.sums.stride, 0);
  RunningSoftmax softmaxes[kTileQueries / kLanes];
  for (int64_t key = 0; key < block.keys; key += kTileKeys) {
    load_tile(head, s, key, block.keys_from(key));
    for (int64_t column = block.first_column(key); column < block.count; column += kStrip) {
      const Strip strip = block.strip(column, key);
      if (!compute_scores(head, s, strip, column, s.weights)) continue;
      HWY_ALIGN float keep[kStrip];
      for (int64_t i = 0; i < strip.queries; i += kLanes)
        store(softmaxes[(column + i) / kLanes].take<false>(from_column(s.weights, i), strip.keys), keep + i);
      multiply({{s.v.data, 1, s.v.stride}, s.weights, from_column(s.sums, column), strip.keys, keep},
               n.value_size, strip.queries);
    }
  }
  HWY_ALIGN float tops[kTileQueries];
  HWY_ALIGN float inverses[kTileQueries];
  for (int64_t i = 0; i < block.count; i += kLanes) {
    store(softmaxes[i / kLanes].top, tops + i);
    store(softmaxes[i / kLanes].inverse(), inverses + i);
  }
  transpose_rows(s.sums, n.value_size, block.count, s.rows);
  for (int64_t i = 0; i < block.count; ++i)
    write_query(head, block.first + i, s.rows.row(i), tops[i], inverses[i]);
}

/// Loads a block's queries and incoming gradients. Each gradient is divided by its query's sum, so that the
/// weights need not be. `shifts` gets its dot product with the result, the weighted mean of the weights'
/// gradients.
void load_gradients(const AttentionHead& head, const Scratch& s, const QueryBlock& block, float* tops,
                    float* shifts) {
  const AttentionSizes n = head.sizes;
  for (int64_t i = 0; i < block.count; ++i) {
    const float* const statistics = head[kScoreStatistics].row(block.first + i);
    const float* const incoming = head[kAttendedGrad].row(block.first + i);
    const float* const result = head[kAttended].row(block.first + i);
    float* const out = s.g.row(i);
    V dot = zero();
    for_each_vector(0, n.value_size, [&, inverse = statistics[1]](int64_t j, auto... part) TACHY_INLINED {
      const V g = normalised(load(incoming + j, part...), inverse);
      store(g, out + j);
      dot = MulAdd(g, load(result + j, part...), dot);
    });
    tops[i] = statistics[0];
    shifts[i] = GetLane(SumOfLanes(kFloats, dot));
  }
  load_rows(head[kQueries].from_row(block.first), block.count, n.key_size, 1, s.q);
  transpose_rows(s.q, block.count, n.key_size, s.q_columns);
  transpose_rows(s.g, block.count, n.value_size, s.g_columns);
}

/// Writes a strip's weights and the gradients of its scores, and adds to the gradients of its queries.
/// Returns false, with zeros written, if the mask hides it.
bool differentiate_strip(const AttentionHead& head, const Scratch& s, const Strip strip, int64_t column,
                         const float* tops, const float* shifts) {
  const HeadMatrix weights = from_column(s.weights, column);
  const HeadMatrix grads = from_column(s.score_grads, column);
  if (!compute_scores(head, s, strip, column, weights)) {
    for (int64_t j = 0; j < strip.keys; ++j) {
      for (const HeadMatrix& x : {weights, grads}) std::fill_n(x.row(j), strip.queries, 0);
    }
    return false;
  }
  multiply({{s.v.data, s.v.stride, 1}, from_column(s.g_columns, column), grads, head.sizes.value_size},
           strip.keys, strip.queries);
  HWY_ALIGN float ones[kStrip];
  for (int64_t i = 0; i < strip.queries; i += kLanes) {
    const V top = load(tops + column + i);
    const V shift = load(shifts + column + i);
    for (int64_t j = 0; j < strip.keys; ++j) {
      const V weight = exp_of_negative(Sub(Min(load(weights.row(j) + i), top), top));
      store(weight, weights.row(j) + i);
      store(Mul(weight, Sub(load(grads.row(j) + i), shift)), grads.row(j) + i);
    }
    store(splat(1), ones + i);
  }
  multiply({{s.k.data, 1, s.k.stride}, grads, from_column(s.sums, column), strip.keys, ones},
           head.sizes.key_size, strip.queries);
  return true;
}

void attend_backward(const AttentionHead& head, int64_t first_query, int64_t first_key, int64_t key_step,
                     float* memory) {
  const AttentionSizes& n = head.sizes;
  const Scratch s(n, memory);
  const QueryBlock block(n, first_query);
  if (first_key >= block.keys) return;
  HWY_ALIGN float tops[kTileQueries] = {};
  HWY_ALIGN float shifts[kTileQueries] = {};
  load_gradients(head, s, block, tops, shifts);
  std::fill_n(s.sums.data, n.key_size * s.sums.stride, 0);
  for (int64_t key = first_key; key < block.keys; key += key_step) {
    const int64_t keys = block.keys_from(key);
    load_tile(head, s, key, keys);
    bool is_seen = false;
    for (int64_t column = block.first_column(key); column < block.count; column += kStrip)
      is_seen |= differentiate_strip(head, s, block.strip(column, key), column, tops, shifts);
    if (!is_seen) continue;
    // On the diagonal, each strip of keys has its own first query.
    const int64_t step = block.first_column(key + keys) > 0 ? kStrip : keys;
    const auto add_over_queries = [&](HeadMatrix left, HeadMatrix right, int64_t size, float factor,
                                      HeadMatrix to) HWY_ATTR {
      for (int64_t j = 0; j < keys; j += step) {
        const int64_t column = block.first_column(key + j);
        multiply({{left.row(j) + column, left.stride, 1},
                  right.from_row(column),
                  s.rows.from_row(j),
                  block.count - column},
                 std::min(step, keys - j), size);
      }
      add_rows(s.rows, keys, size, factor, to.from_row(key));
    };
    add_over_queries(s.weights, s.g, n.value_size, 1, head[kValuesGrad]);
    add_over_queries(s.score_grads, s.q, n.key_size, n.scale, head[kKeysGrad]);
  }
  transpose_rows(s.sums, n.key_size, block.count, s.rows);
  add_rows(s.rows, block.count, n.key_size, 1, head[kQueriesGrad].from_row(block.first));
}

size_t attention_scratch_floats(const AttentionSizes& sizes) {
  return padded(Scratch(sizes, nullptr).floats);
}

}  // namespace

const AttentionKernels kAttentionKernels{attention_scratch_floats, attend, attend_backward};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(AttentionKernels, attention_kernels, kAttentionKernels)
#endif
