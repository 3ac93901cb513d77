#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

namespace tachy::cpu {

#ifdef __x86_64__
template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Loops& loops) {
  Loops own = loops;  // which no store can reach, so its values stay in registers
  own();
}
#endif

/// Runs plain loops, which the compiler makes into vector code, with 256-bit vectors if the instruction set
/// in use has them. It suits work that is bound by memory, and changes no bit.
template <class Loops>
void with_wide_vectors(const Loops& loops) {
#ifdef __x86_64__
  if (simd().gemm->lanes >= 8) return with_avx2(loops);
#endif
  loops();
}

}  // namespace tachy::cpu
