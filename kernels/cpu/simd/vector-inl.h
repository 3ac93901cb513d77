// Vectors of floats: loads, stores, and the sizes of register tiles. The guard toggles, so that this is
// compiled once for each instruction set. No source includes another -inl.h twice, so those have no guard.
#if defined(TACHY_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TACHY_SIMD_VECTOR_INL_H
#undef TACHY_SIMD_VECTOR_INL_H
#else
#define TACHY_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include <tachy/kernels/cpu/simd/simd.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

using Floats = ScalableTag<float>;
using V = Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr RebindToSigned<Floats> kInts;
inline constexpr int64_t kLanes = MaxLanes(kFloats);
static_assert(kLanes <= kMaxLanes);

HWY_INLINE V splat(float value) { return Set(kFloats, value); }
HWY_INLINE V zero() { return Zero(kFloats); }
HWY_INLINE V load(const float* from) { return LoadU(kFloats, from); }
HWY_INLINE void store(V value, float* to) { StoreU(value, kFloats, to); }

// The sanitizers cannot see what a masked access touches, so they get the portable form.
#undef TACHY_HAS_MASKS
#define TACHY_HAS_MASKS ((HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) && !HWY_IS_ASAN)

/// Loads only `count` floats, at most kLanes, and sets the other lanes to 0.
HWY_INLINE V load(const float* from, int64_t count) {
#if !TACHY_HAS_MASKS
  float lanes[kLanes] = {};
  std::copy_n(from, count, lanes);
  return load(lanes);
#else
  return MaskedLoad(FirstN(kFloats, count), kFloats, from);
#endif
}

HWY_INLINE void store(V value, float* to, int64_t count) {
  if (count == kLanes) return store(value, to);
#if !TACHY_HAS_MASKS
  float lanes[kLanes];
  store(value, lanes);
  std::copy_n(lanes, count, to);
#elif HWY_TARGET == HWY_AVX2
  _mm256_maskstore_ps(to, BitCast(kInts, VecFromMask(kFloats, FirstN(kFloats, count))).raw, value.raw);
#else
  BlendedStore(value, FirstN(kFloats, count), kFloats, to);
#endif
}

/// The even lanes of `low`, then those of `high`; and likewise the odd ones.
#if HWY_TARGET == HWY_SCALAR
HWY_INLINE V evens(V low, V /*high*/) { return low; }
HWY_INLINE V odds(V /*low*/, V high) { return high; }
#else
HWY_INLINE V evens(V low, V high) { return ConcatEven(kFloats, high, low); }
HWY_INLINE V odds(V low, V high) { return ConcatOdd(kFloats, high, low); }
#endif

// The width of a register tile, in vectors and in floats. Its sums take 24 of 32 registers, or 12 of 16.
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

/// Rounds two vectors to bfloat16, ties away from 0, and packs them into the halves of each lane.
HWY_INLINE V paired(V low, V high) {
  constexpr RebindToUnsigned<Floats> kWords;
  const auto rounded = [kWords](V x) HWY_ATTR {
    // A carry would turn some NaNs into 0.
    return Add(BitCast(kWords, x), IfThenElseZero(RebindMask(kWords, Eq(x, x)), Set(kWords, 0x8000)));
  };
  return BitCast(kFloats, OrAnd(ShiftRight<16>(rounded(low)), rounded(high), Set(kWords, 0xFFFF0000)));
}

#define TACHY_INLINED HWY_ATTR __attribute__((always_inline))

/// The address of `name` in each instruction set's namespace, best first; null for one that is not built.
#define TACHY_FOR_EACH_TARGET(name)                                                           \
  HWY_CHOOSE_AVX3(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_SSE4(name), HWY_CHOOSE_NEON(name), \
      HWY_CHOOSE_FALLBACK(name)

/// Defines `function`, which returns the `name` of the instruction set in use. It goes under `#if HWY_ONCE`.
#define TACHY_DISPATCH(Table, function, name)                                \
  const tachy::cpu::Table& tachy::cpu::function() {                          \
    static constexpr const Table* kTables[] = {TACHY_FOR_EACH_TARGET(name)}; \
    return *kTables[simd_target()];                                          \
  }

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
