#pragma once

#include <tachy/core/detail/op.h>

namespace tachy::detail {

/// The mean of the quantile regression Huber loss over each row's pairs of a quantile and a target. The
/// inputs are [batch, groups, n] and [batch, m], of one type, and only the batch may be empty.
Tensor quantile_huber(const Tensor& quantiles, const Tensor& targets);

namespace ops {
/// Its outputs are the losses, and their slopes by the quantiles.
extern const OpDef quantile_huber;
}  // namespace ops

}  // namespace tachy::detail
