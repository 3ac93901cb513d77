#pragma once

#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {

/// Where each inverse is 1 / sqrt(variance + epsilon), as cuDNN saves them.
void variances_from_inverses(const Gpu& gpu, const float* inverse, float* variance, int64_t count,
                             double epsilon);

}  // namespace tachy::cuda
