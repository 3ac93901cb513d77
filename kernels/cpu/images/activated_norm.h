#pragma once

#include <optional>
#include <string>

#include <tachy/core/ops/image_schema.h>

// A batch norm or a group norm with any elementwise activation. Only the pass fuse_activations makes these
// ops.
namespace tachy::detail {

/// The formula's first input is the normalised x. Its others are the op's last inputs: scalars, or images
/// that lie in memory as x does, which is channels-last. One of those may have gaps between its pixels.
///
/// activated_norm gives the formula's value. For activated_norm_grad, that value is the gradient of the
/// norm's result, which is therefore not an input as it is of norm_grad.
struct ActivatedNormAttrs {
  bool operator==(const ActivatedNormAttrs&) const = default;
  std::string label(std::string_view op) const;

  NormAttrs norm;
  Formula formula;
  /// Only for a group norm, which takes just the epsilon from `norm`.
  int64_t groups = 0;
};

/// The distance between the pixels of `x`, if its elements in order are evenly spaced runs of `channels`.
inline std::optional<int64_t> pixel_pitch(const Layout& x, int64_t channels) {
  const std::optional<Layout> rows = reshaped(x, {x.numel() / channels, channels});
  return rows && rows->strides[1] == 1 ? std::optional(rows->strides[0]) : std::nullopt;
}

namespace ops {
extern const OpDef activated_norm;
extern const OpDef activated_norm_grad;
extern const OpDef activated_group_norm;
extern const OpDef activated_group_norm_grad;
}  // namespace ops

}  // namespace tachy::detail
