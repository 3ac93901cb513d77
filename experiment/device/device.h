#pragma once

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// Whether the run would use a GPU if there is one. It does not load CUDA.
bool wants_gpu(const RunOptions& options, double flops_per_step);

}  // namespace tachy::experiment::detail
