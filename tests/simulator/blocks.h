// The limits of a launch, which are those of compute capability 9.0 without any opt-in.
#pragma once

#include <cstddef>

namespace tachy::simulator {

inline constexpr unsigned kMaxBlockThreads = 1024, kMaxBlockDepth = 64;
inline constexpr unsigned kMaxGridWidth = 0x7FFFFFFF, kMaxGridHeight = 65535;
inline constexpr size_t kMaxSharedBytes = 48 << 10;
// Newer toolkits and drivers allow more; this much works on all of them.
inline constexpr size_t kMaxParameterBytes = 4096;

}  // namespace tachy::simulator
