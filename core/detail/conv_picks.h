#pragma once

#include <tachy/core/detail/backend.h>
#include <tachy/core/image_ops.h>

namespace tachy::detail {

/// This thread's pick for a pass of a convolution. If it has none, those of `candidates` that fit are timed
/// on the device. The batch size is no part of what a pick is kept under.
ConvAlgorithm tuned_algorithm(const OpCall& call, const std::vector<ConvAlgorithm>& candidates,
                              Device device);

}  // namespace tachy::detail
