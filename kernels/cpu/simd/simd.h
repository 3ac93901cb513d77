#pragma once

#include <cstddef>
#include <cstdint>

// Each source in this folder is compiled once for each instruction set. Its header declares a table of
// float32 kernels, and a function that returns the table of the instruction set in use.
namespace tachy::cpu {

/// Floats in the widest vector.
inline constexpr int64_t kMaxLanes = 16;
/// Columns of the widest register tile.
inline constexpr int64_t kMaxColumns = 4 * kMaxLanes;

/// The position of the instruction set in use in TACHY_FOR_EACH_TARGET.
size_t simd_target();
/// Floats in a vector of the instruction set in use.
int64_t simd_lanes();

#ifdef __x86_64__
template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Loops& loops) {
  Loops own = loops;  // no store can alias a local copy, so its captures stay in registers
  own();
}
#endif

/// Runs `loops`, auto-vectorised for AVX2 if the instruction set in use includes it. It suits memory-bound
/// work, and changes no bit.
template <class Loops>
void with_wide_vectors(const Loops& loops) {
#ifdef __x86_64__
  if (simd_lanes() >= 8) return with_avx2(loops);
#endif
  loops();
}

}  // namespace tachy::cpu
