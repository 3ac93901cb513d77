#pragma once

#include <tachy/core/detail/op.h>

// Attention and its gradient, as ops whose kernels never hold the matrix of scores.
//
// attention reads q, k and v, of one type, and then any mask: bool or floating-point, with at least two axes.
// It gives the result and the statistics, [..., queries, 2]: each query's greatest score, and the reciprocal
// of its sum of exponentials, or 0 if it sees no key. Only the kernels write and read those.
//
// attention_grad reads the inputs of attention, its two outputs, and the gradient of its result. It gives the
// gradients of q, k and v for each head of the result, so not yet summed over broadcast axes.
namespace tachy::detail {

namespace ops {
extern const OpDef attention;
extern const OpDef attention_grad;
}  // namespace ops

struct AttentionAttrs {
  bool operator==(const AttentionAttrs&) const = default;
  std::string label(std::string_view op) const { return std::string(op) + (causal ? " causal" : ""); }

  bool causal;
};

/// The operands of both ops, in order. A call has no mask unless it was given one, and attention's operands
/// end with the statistics.
enum AttentionOperand : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kScoreMask,
  kAttended,
  kScoreStatistics,
  kAttendedGrad,
  kQueriesGrad,
  kKeysGrad,
  kValuesGrad,
  kAttentionOperands
};

/// What a call of either op does for each head.
struct AttentionSizes {
  AttentionSizes() = default;
  explicit AttentionSizes(const OpCall& call);

  /// Whether the kernels take the call: its type is at most float32, and no size is 0.
  static bool fit_kernels(const OpCall& call);
  /// The position of an operand among the call's inputs and outputs, or -1 if it has none such.
  int position(int operand) const;

  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  /// The factor of the scores, 1 / sqrt(key_size).
  float scale = 0;
  bool causal = false;
  bool has_mask = false;
  bool is_grad = false;
};

}  // namespace tachy::detail
