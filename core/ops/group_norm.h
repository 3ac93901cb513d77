#pragma once

#include <tachy/core/ops/schema.h>

namespace tachy::detail {

/// group_norm reads x, the weight and the bias. group_norm_grad reads those and the gradient of the result,
/// and gives the gradients of all three. All have one type.
struct GroupNormAttrs {
  bool operator==(const GroupNormAttrs&) const = default;
  std::string label(std::string_view op) const;

  int64_t groups;
  double epsilon;
};

namespace ops {
extern const OpDef group_norm;
extern const OpDef group_norm_grad;
}  // namespace ops

}  // namespace tachy::detail
