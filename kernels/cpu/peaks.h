#pragma once

#include <tachy/core/detail/backend.h>

namespace tachy::cpu {

/// The peaks of the caller's threads with the instruction set in use. The first call for each takes about 0.2
/// s.
detail::Peaks measure_peaks();

}  // namespace tachy::cpu
