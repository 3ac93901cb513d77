#pragma once

#include <tachy/core/detail/op.h>

// The ops that make views. They have no kernel, and only a trace for export holds them.
namespace tachy::detail {

namespace ops {
extern const OpDef reshape;
extern const OpDef permute;
extern const OpDef broadcast_to;
/// Its attributes are SliceAttrs, and those of split are AxisAttrs.
extern const OpDef slice;
extern const OpDef split;
}  // namespace ops

struct PermuteAttrs {
  bool operator==(const PermuteAttrs&) const = default;

  /// The order of axes that undoes the permutation.
  Shape inverse;
};

}  // namespace tachy::detail
