#pragma once

#include <tachy/core/ops/schema.h>

namespace tachy::detail::ops {

/// Reverses the axis that its AxisAttrs name.
extern const OpDef flip;

}  // namespace tachy::detail::ops
