// Attention by tiles, forward and backward. A block owns a tile's worth of queries, or of keys, and visits
// the others in order. So no sum is shared between blocks, and the matrix of scores is never stored.

#include <limits>

#include <tachy/kernels/common/attention.h>
#include <tachy/kernels/cuda/axes.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {
namespace tiled_attention {

using enum detail::AttentionOperand;

/// The rows and the columns of a tile of scores. Its threads form a square, and each has kOwn by kOwn of
/// them.
constexpr int kTile = 64;
constexpr int kOwn = 4;
constexpr int kSide = kTile / kOwn;
static_assert(kSide * kSide == kThreads);
/// The terms of a score that are in shared memory at a time.
constexpr int kTerms = 32;
/// A row stride in shared memory that spreads a column over the banks.
constexpr int kPitch = kTile + kOwn;
constexpr size_t kSharedBytes = sizeof(float) * kTile * (kPitch + kTile);
constexpr float kHidden = -std::numeric_limits<float>::infinity();
/// A score of infinity counts as this, so that a softmax gives its limit.
constexpr float kLargest = std::numeric_limits<float>::max();

using Four = Pack<float, kOwn>;
/// A thread's part of a tile.
using Patch = Four[kOwn];

struct Arguments {
  detail::AttentionSizes n;
  void* data[kAttentionOperands];
  Walk<kAttentionOperands> heads;
  int64_t row_strides[kAttentionOperands];
  int64_t mask_key_stride;
  bool mask_is_bool;
  /// For each query, its result times that result's gradient. The first backward launch writes them.
  float* shifts;
};

/// The rows of one head's matrix, as far as they lie in a tile. Elements outside read as 0.
struct TileRows {
  __device__ float operator()(int row, int column) const {
    return row < rows && column < columns ? data[row * stride + column] : 0;
  }
  __device__ void set(int row, int column, float value) const {
    if (row < rows && column < columns) data[row * stride + column] = value;
  }

  float* data;
  int64_t stride;
  int rows;
  int columns;
};

__device__ inline int own_row(int i) { return threadIdx.x / kSide * kOwn + i; }
__device__ inline int own_column(int j) { return threadIdx.x % kSide * kOwn + j; }

/// Combines the values of the threads that share a row of a tile.
template <class Combine>
__device__ float across_row(float value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kSide; distance *= 2)
    value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  return value;
}

__device__ inline float sum_across_row(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

/// Sets `dots` to the products of the rows of `a` with those of `b`. Every thread of the block must call it.
__device__ inline void multiply_rows(const TileRows& a, const TileRows& b, Patch& dots) {
  auto* const left = shared_memory<Four>();
  auto* const right = left + kTerms * kPitch / kOwn;
#pragma unroll
  for (Four& row : dots) row = {};
  for (int first = 0; first < a.columns; first += kTerms) {
    const int term = threadIdx.x % kTerms;
    const auto four_rows = [&](const TileRows& x, int row) {
      return Four{{x(row, first + term), x(row + 1, first + term), x(row + 2, first + term),
                   x(row + 3, first + term)}};
    };
#pragma unroll 1
    for (int group = threadIdx.x / kTerms; group < kSide; group += kThreads / kTerms) {
      left[term * kPitch / kOwn + group] = four_rows(a, group * kOwn);
      right[term * kPitch / kOwn + group] = four_rows(b, group * kOwn);
    }
    __syncthreads();
    const int terms = a.columns - first < kTerms ? a.columns - first : kTerms;
#pragma unroll 4
    for (int k = 0; k < terms; ++k) {
      const Four x = left[k * kPitch / kOwn + threadIdx.x / kSide];
      const Four y = right[k * kPitch / kOwn + threadIdx.x % kSide];
#pragma unroll
      for (int at = 0; at < kOwn * kOwn; ++at)
        dots[at / kOwn][at % kOwn] = fmaf(x[at / kOwn], y[at % kOwn], dots[at / kOwn][at % kOwn]);
    }
    __syncthreads();
  }
}

/// A thread's part of a tile of the block's output. A wider output takes more blocks along y.
struct Sums {
  /// Adds `weights` times `x`. Every thread of the block must call it.
  __device__ void add(const Patch& weights, const TileRows& x) {
    const int first = blockIdx.y * kTile;
    if (first >= x.columns) return;
    auto* const left = shared_memory<Four>();
    float* const right = shared_memory<float>() + kTile * kPitch;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) left[(own_row(i) * kPitch + own_column(0)) / kOwn] = weights[i];
#pragma unroll 4
    for (int at = threadIdx.x; at < kTile * kTile; at += kThreads)
      right[at] = x(at / kTile, first + at % kTile);
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < x.rows; k += kOwn) {
      Patch w;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) w[i] = left[(own_row(i) * kPitch + k) / kOwn];
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        const Four y = reinterpret_cast<const Four*>(right)[(k + j) * kSide + threadIdx.x % kSide];
#pragma unroll
        for (int at = 0; at < kOwn * kOwn; ++at)
          rows[at / kOwn][at % kOwn] = fmaf(w[at / kOwn][j], y[at % kOwn], rows[at / kOwn][at % kOwn]);
      }
    }
    __syncthreads();
  }

  __device__ void scale(int i, float factor) {
#pragma unroll
    for (float& sum : rows[i].lanes) sum = factor == 0 ? 0 : sum * factor;
  }

  __device__ void write(const TileRows& out, float factor = 1) const {
    const int first = blockIdx.y * kTile + own_column(0);
#pragma unroll
    for (int at = 0; at < kOwn * kOwn; ++at)
      out.set(own_row(at / kOwn), first + at % kOwn, rows[at / kOwn][at % kOwn] * factor);
  }

  Patch rows = {};
};

/// The head of a block, and the first of the rows that it owns.
struct Block {
  /// Under causality the last queries and the first keys have the most work, so they start first.
  __device__ Block(const Arguments& arguments, bool owns_keys)
      : p(arguments), head(blockIdx.x % p.heads.count), offsets(p.heads[head]) {
    const int64_t tile = (owns_keys ? blockIdx.x : gridDim.x - 1 - blockIdx.x) / p.heads.count;
    first = static_cast<int>(tile * kTile);
  }

  /// A tile's worth of the operand's rows, from `row` on.
  template <detail::AttentionOperand kOperand>
  __device__ TileRows rows(int row) const {
    constexpr bool kOfKeys = kOperand == kKeys || kOperand == kValues || kOperand >= kKeysGrad;
    constexpr bool kHasKeySize = kOperand <= kKeys || kOperand == kQueriesGrad || kOperand == kKeysGrad;
    const int rest = static_cast<int>(kOfKeys ? p.n.keys : p.n.queries) - row;
    const int64_t columns = kOperand == kScoreStatistics ? 2 : kHasKeySize ? p.n.key_size : p.n.value_size;
    return {static_cast<float*>(p.data[kOperand]) + offsets[kOperand] + row * p.row_strides[kOperand],
            p.row_strides[kOperand], rest < kTile ? rest : kTile, static_cast<int>(columns)};
  }

  __device__ TileRows shifts(int query) const {
    return {p.shifts + head * p.n.queries + query, 1, rows<kQueries>(query).rows, 1};
  }

  /// What the mask, causality and the ends of the sequences add to a score.
  __device__ float bias(int query, int key) const {
    if (query >= p.n.queries || key >= p.n.keys || (p.n.causal && key > query)) return kHidden;
    if (!p.n.has_mask) return 0;
    const int64_t at = offsets[kScoreMask] + query * p.row_strides[kScoreMask] + key * p.mask_key_stride;
    if (p.mask_is_bool) return static_cast<const bool*>(p.data[kScoreMask])[at] ? 0 : kHidden;
    return static_cast<const float*>(p.data[kScoreMask])[at];
  }

  /// Computes the tile of scores from that query and key on. A hidden score is minus infinity even if its
  /// product is NaN. Every thread of the block must call it.
  template <bool kRowsAreKeys>
  __device__ void compute_scores(int query, int key, Patch& scores) const {
    const TileRows q = rows<kQueries>(query);
    const TileRows k = rows<kKeys>(key);
    multiply_rows(kRowsAreKeys ? k : q, kRowsAreKeys ? q : k, scores);
    Patch added = {};
    if (p.n.has_mask || q.rows < kTile || k.rows < kTile || (p.n.causal && key == query)) {
      // Through shared memory, the mask is read along its rows.
#pragma unroll 2
      for (int at = threadIdx.x; at < kTile * kTile; at += kThreads) {
        const int i = at / kTile;
        const int j = at % kTile;
        shared_memory<float>()[kRowsAreKeys ? j * kPitch + i : i * kPitch + j] = bias(query + i, key + j);
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        added[i] = shared_memory<Four>()[(own_row(i) * kPitch + own_column(0)) / kOwn];
      __syncthreads();
    }
#pragma unroll
    for (int at = 0; at < kOwn * kOwn; ++at) {
      float& score = scores[at / kOwn][at % kOwn];
      const float own = added[at / kOwn][at % kOwn];
      score = own == kHidden ? kHidden : score * p.n.scale + own;
      score = score > kLargest ? kLargest : score;
    }
  }

  /// The end of the keys that the block's queries may see.
  __device__ int seen_keys() const {
    return p.n.causal && first + kTile < p.n.keys ? first + kTile : static_cast<int>(p.n.keys);
  }

  const Arguments& p;
  int64_t head;
  std::array<int64_t, kAttentionOperands> offsets;
  int first;
};

__global__ void __launch_bounds__(kThreads) attend(const __grid_constant__ Arguments p) {
  const Block block(p, false);
  Sums sums;
  Four tops{{-kLargest, -kLargest, -kLargest, -kLargest}};
  Four totals{};
  for (int key = 0; key < block.seen_keys(); key += kTile) {
    Patch weights;
    block.compute_scores<false>(block.first, key, weights);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      float top = tops[i];
#pragma unroll
      for (const float score : weights[i].lanes) top = fmaxf(top, score);
      top = across_row(top, [](float a, float b) { return fmaxf(a, b); });
      const float keep = expf(tops[i] - top);
      tops[i] = top;
      totals[i] *= keep;
      sums.scale(i, keep);
#pragma unroll
      for (float& weight : weights[i].lanes) totals[i] += weight = expf(weight - top);
    }
    sums.add(weights, block.rows<kValues>(key));
  }
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const float total = sum_across_row(totals[i]);
    const float inverse = total == 0 ? 0 : 1 / total;
    sums.scale(i, inverse);
    // The statistics have two columns, so two threads of a row write them.
    const int column = threadIdx.x % kSide;
    if (blockIdx.y == 0)
      block.rows<kScoreStatistics>(block.first).set(own_row(i), column, column == 0 ? tops[i] : inverse);
  }
  sums.write(block.rows<kAttended>(block.first));
}

/// What the backward pass needs of a query.
struct QueryStatistics {
  /// Replaces a score by its weight, and the weight's gradient by the score's.
  __device__ void differentiate(float& score, float& gradient) const {
    const float weight = expf(score - top) * inverse;
    gradient = score == kHidden ? 0 : weight * (gradient - shift);
    score = weight;
  }

  float top;
  float inverse;
  float shift;
};

__global__ void __launch_bounds__(kThreads) differentiate_queries(const __grid_constant__ Arguments p) {
  const Block block(p, false);
  const TileRows g = block.rows<kAttendedGrad>(block.first);
  const TileRows saved = block.rows<kScoreStatistics>(block.first);
  QueryStatistics queries[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    float dot = 0;
#pragma unroll 1
    for (int column = threadIdx.x % kSide; column < g.columns; column += kSide)
      dot += g(own_row(i), column) * block.rows<kAttended>(block.first)(own_row(i), column);
    queries[i] = {saved(own_row(i), 0), saved(own_row(i), 1), sum_across_row(dot)};
    if (blockIdx.y == 0) block.shifts(block.first).set(own_row(i), threadIdx.x % kSide, queries[i].shift);
  }
  Sums sums;
  for (int key = 0; key < block.seen_keys(); key += kTile) {
    Patch scores;
    Patch grads;
    block.compute_scores<false>(block.first, key, scores);
    multiply_rows(g, block.rows<kValues>(key), grads);
#pragma unroll
    for (int at = 0; at < kOwn * kOwn; ++at)
      queries[at / kOwn].differentiate(scores[at / kOwn][at % kOwn], grads[at / kOwn][at % kOwn]);
    sums.add(grads, block.rows<kKeys>(key));
  }
  sums.write(block.rows<kQueriesGrad>(block.first), p.n.scale);
}

/// Its tiles have a row for each key, and a column for each query.
__global__ void __launch_bounds__(kThreads) differentiate_keys(const __grid_constant__ Arguments p) {
  const Block block(p, true);
  Sums of_keys;
  Sums of_values;
  for (int query = p.n.causal ? block.first : 0; query < p.n.queries; query += kTile) {
    Patch weights;
    Patch grads;
    block.compute_scores<true>(query, block.first, weights);
    multiply_rows(block.rows<kValues>(block.first), block.rows<kAttendedGrad>(query), grads);
    const TileRows saved = block.rows<kScoreStatistics>(query);
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const int row = own_column(j);
      const QueryStatistics own{saved(row, 0), saved(row, 1), block.shifts(query)(row, 0)};
#pragma unroll
      for (int i = 0; i < kOwn; ++i) own.differentiate(weights[i][j], grads[i][j]);
    }
    of_values.add(weights, block.rows<kAttendedGrad>(query));
    of_keys.add(grads, block.rows<kQueries>(query));
  }
  of_keys.write(block.rows<kKeysGrad>(block.first), p.n.scale);
  of_values.write(block.rows<kValuesGrad>(block.first));
}

void launch_tiles(const Gpu& gpu, const Arguments& p) {
  const detail::AttentionSizes& n = p.n;
  const auto grid = [&](int64_t rows, int64_t columns) {
    return Grid{n.heads * divided_up(rows, kTile), divided_up(columns, kTile), kSharedBytes};
  };
  if (!n.is_grad) return launch(gpu, attend, grid(n.queries, n.value_size), p);
  launch(gpu, differentiate_queries, grid(n.queries, n.key_size), p);
  launch(gpu, differentiate_keys, grid(n.keys, std::max(n.key_size, n.value_size)), p);
}

}  // namespace tiled_attention
}  // namespace

KernelPtr bind_attention(Gpu& gpu, const OpCall& call) {
  using namespace tiled_attention;
  const OpCall compact = with_compact_mask(call);
  const AttentionOperands operands(compact);
  Arguments p{};
  p.n = detail::AttentionSizes(call);
  p.heads = {operands.heads, operands.strides};
  for (int i = 0; i < kAttentionOperands; ++i) p.row_strides[i] = operands.strides[i][-2];
  p.mask_key_stride = operands.strides[kScoreMask][-1];
  p.mask_is_bool = operands.mask_is_bool;
  const auto enqueue = [p, &gpu](void* const* addresses, std::byte* workspace) mutable {
    for (int i = 0; i < kAttentionOperands; ++i)
      p.data[i] = p.n.position(i) < 0 ? nullptr : addresses[p.n.position(i)];
    p.shifts = reinterpret_cast<float*>(workspace);
    launch_tiles(gpu, p);
  };
  const size_t bytes = p.n.is_grad ? p.n.heads * p.n.queries * sizeof(float) : 0;
  return staged(gpu, compact, operands.layouts, make_kernel(enqueue, bytes));
}

KernelPtr bind_attention_grad(Gpu& gpu, const OpCall& call) { return bind_attention(gpu, call); }

}  // namespace tachy::cuda
