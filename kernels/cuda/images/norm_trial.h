#pragma once

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {

/// A library's "library_norm" and "library_norm_grad".
struct NormCandidate {
  Enqueue forward;
  Enqueue backward;
  size_t state_bytes;
  size_t workspace_bytes;
};

/// Runs it on images like `x`, which have their channels last. Empty if it agrees with a loop on the host,
/// passes NaN on, and is faster than tachy's own kernels; else it says which it fails.
std::string objection_to_norm(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs,
                              const NormCandidate& candidate);

}  // namespace tachy::cuda
