#pragma once

#include <string>

#include <tachy/core/ops/image_schema.h>

// A batch norm with any elementwise activation. Only the pass fuse_activations makes these ops.
namespace tachy::detail {

/// The formula's first input is the normalised x. Its others are the op's last inputs: scalars, or images
/// that lie in memory as x does, which is channels-last.
///
/// activated_norm gives the formula's value. For activated_norm_grad, that value is the gradient of the
/// norm's result, which is therefore not an input as it is of norm_grad.
struct ActivatedNormAttrs {
  bool operator==(const ActivatedNormAttrs&) const = default;
  std::string label(std::string_view op) const;

  NormAttrs norm;
  Formula formula;
};

namespace ops {
extern const OpDef activated_norm;
extern const OpDef activated_norm_grad;
}  // namespace ops

}  // namespace tachy::detail
