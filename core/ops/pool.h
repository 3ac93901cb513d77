#pragma once

#include <tachy/core/ops/image_schema.h>

// The ops of max pooling that are not primitives. Their attributes are PoolAttrs.
namespace tachy::detail::ops {

/// Gives the greatest element of each window, and its position within the channel as float32. The positions
/// are exact wherever a kernel runs, and nothing reads them elsewhere.
extern const OpDef max_pool2d;
/// The gradient of max_pool2d: adds each element of its first input at the position in its second.
extern const OpDef max_unpool2d;

}  // namespace tachy::detail::ops
