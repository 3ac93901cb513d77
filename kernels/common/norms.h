#pragma once

#include <tachy/core/ops/image_schema.h>

namespace tachy::kernels {

/// False for a norm over rows, or its gradient, that is float64 or empty. Neither back end has a kernel for
/// those.
inline bool fits_norm_kernels(const detail::OpCall& call) {
  const bool is_norm = &call.op == &detail::ops::norm || &call.op == &detail::ops::norm_grad;
  return !is_norm || call.attrs.as<detail::NormAttrs>().is_per_channel() ||
         (call.inputs[0].dtype == DType::float32 && call.inputs[0].numel() > 0);
}

}  // namespace tachy::kernels
