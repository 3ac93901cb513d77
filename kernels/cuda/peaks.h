#pragma once

#include <tachy/core/detail/backend.h>

namespace tachy::cuda {

/// It takes some tens of milliseconds, and 130 MB of the GPU's memory.
detail::Peaks measure_peaks(Device device);

}  // namespace tachy::cuda
