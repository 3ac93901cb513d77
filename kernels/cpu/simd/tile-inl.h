// What register tiles are made with. It is included once for each instruction set.
#if defined(TACHY_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TACHY_SIMD_TILE_INL_H
#undef TACHY_SIMD_TILE_INL_H
#else
#define TACHY_SIMD_TILE_INL_H
#endif

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

// As many accumulators as leave room for a row of b and an element of a: 24 of 32 registers, or 12 of 16.
inline constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
inline constexpr int64_t kPanel = kVectors * kLanes;

/// Calls `body(0)`, `body(1)` and so on, with constants, so that arrays of vectors stay in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

/// Both rounded to bfloat16, in the halves of each lane. Ties go away from 0.
HWY_INLINE V paired(V low, V high) {
  constexpr RebindToUnsigned<Floats> kWords;
  const auto rounded = [kWords](V x) HWY_ATTR {
    // A carry would turn some NaNs into 0.
    return Add(BitCast(kWords, x), IfThenElseZero(RebindMask(kWords, Eq(x, x)), Set(kWords, 0x8000)));
  };
  return BitCast(kFloats, OrAnd(ShiftRight<16>(rounded(low)), rounded(high), Set(kWords, 0xFFFF0000)));
}

#define TACHY_INLINED HWY_ATTR __attribute__((always_inline))

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
