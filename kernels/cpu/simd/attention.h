#pragma once

#include <tachy/core/ops/attention.h>
#include <tachy/kernels/cpu/simd/simd.h>

// Attention by tiles, for one head and one block of its queries.
namespace tachy::cpu {

/// The queries and the keys of a tile.
inline constexpr int64_t kTileQueries = 128;
inline constexpr int64_t kTileKeys = 64;

/// A matrix whose rows are dense.
struct HeadMatrix {
  float* row(int64_t i) const { return data + i * stride; }
  HeadMatrix from_row(int64_t i) const { return {row(i), stride}; }

  float* data = nullptr;
  int64_t stride = 0;
};

/// A head's mask of bools or floats, with any strides.
struct HeadMask {
  const void* data = nullptr;
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  bool is_bool = false;
};

struct AttentionHead {
  const HeadMatrix& operator[](detail::AttentionOperand operand) const { return matrices[operand]; }

  detail::AttentionSizes sizes;
  HeadMask mask;
  /// All operands but the mask.
  HeadMatrix matrices[detail::kAttentionOperands];
};

/// Each function takes the block of queries from `first_query` on, and has the scratch memory to itself.
struct AttentionKernels {
  size_t (*scratch_floats)(const detail::AttentionSizes& sizes);
  /// Writes the block's results and statistics.
  void (*forward)(const AttentionHead& head, int64_t first_query, float* scratch);
  /// Adds to the three gradients the terms of the block of keys from `first_key` on, and of a further block
  /// every `key_step` keys.
  void (*backward)(const AttentionHead& head, int64_t first_query, int64_t first_key, int64_t key_step,
                   float* scratch);
};

const AttentionKernels& attention_kernels();

}  // namespace tachy::cpu
