#pragma once

#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

/// avg_pool2d and avg_unpool2d for any type and window, by scalar loops. A window is summed in float64.
KernelPtr bind_scalar_avg_pool(const OpCall& call);
KernelPtr bind_scalar_avg_unpool(const OpCall& call);

}  // namespace tachy::cpu
