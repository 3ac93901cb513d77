#pragma once

#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

/// Whether a pass of a convolution is float32, with so few channels in a group that a vector should span
/// several groups.
bool suits_depthwise_kernels(const OpCall& call);
KernelPtr bind_depthwise(const OpCall& call);

}  // namespace tachy::cpu
