#pragma once

#include <tachy/core/ops/image_schema.h>

namespace tachy::kernels {

/// False for a layer or RMS norm, or its gradient, that is float64 or empty, which no back end supports.
inline bool fits_norm_kernels(const detail::OpCall& call) {
  const bool is_norm = &call.op == &detail::ops::norm || &call.op == &detail::ops::norm_grad;
  return !is_norm || call.attrs.as<detail::NormAttrs>().is_per_channel() ||
         (call.inputs[0].dtype == DType::float32 && call.inputs[0].numel() > 0);
}

}  // namespace tachy::kernels
