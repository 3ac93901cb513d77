#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

namespace tachy::cpu {

/// A row stride of an odd number of cache lines, so that the rows spread over all the sets of a cache.
constexpr int64_t pitch_for(int64_t floats) { return ((floats + kMaxLanes - 1) / kMaxLanes | 1) * kMaxLanes; }

}  // namespace tachy::cpu
