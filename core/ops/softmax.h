#pragma once

#include <tachy/core/ops/schema.h>

// The gradients of the softmax family as ops, each of which is one pass over a row for a kernel.
namespace tachy::detail {

namespace ops {
/// These two read the result of their op, and its gradient.
extern const OpDef softmax_grad;
extern const OpDef log_softmax_grad;
/// It reads the logits, the labels, and the gradient of each row's loss.
extern const OpDef cross_entropy_grad;
}  // namespace ops

/// The attributes of cross_entropy and its gradient, whose classes are on the last axis.
struct CrossEntropyAttrs {
  bool operator==(const CrossEntropyAttrs&) const = default;

  /// The fraction of each label's weight that is spread over all classes.
  double smoothing;
};

/// The cross-entropy of each row of `logits` with its label.
Tensor cross_entropy_of_rows(const Tensor& logits, const Tensor& labels, double smoothing);

}  // namespace tachy::detail
