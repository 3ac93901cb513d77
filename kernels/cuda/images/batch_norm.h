#pragma once

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {

/// tachy's own kernels for norm and norm_grad per channel.
KernelPtr bind_batch_norm(Gpu& gpu, const OpCall& call);
KernelPtr bind_batch_norm_grad(Gpu& gpu, const OpCall& call);
/// The kernel of kCudnnNorm or kCudnnNormGrad.
KernelPtr bind_library_norm(Gpu& gpu, const OpCall& call);

/// If cuDNN's batch norm should be used for these images, the bytes of state that its forward pass leaves for
/// its backward pass.
std::optional<size_t> library_norm_bytes(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs);

/// Recovers variances from what cuDNN saves, where each inverse is 1 / sqrt(variance + epsilon).
void variances_from_inverses(const Gpu& gpu, const float* inverse, float* variance, int64_t count,
                             double epsilon);

}  // namespace tachy::cuda
