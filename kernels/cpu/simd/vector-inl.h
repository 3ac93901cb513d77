// A vector of floats, and loads and stores of part of one. It is included once for each instruction set.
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
static_assert(kLanes <= kMostLanes);

HWY_INLINE V splat(float value) { return Set(kFloats, value); }
HWY_INLINE V zero() { return Zero(kFloats); }
HWY_INLINE V load(const float* from) { return LoadU(kFloats, from); }
HWY_INLINE void store(V value, float* to) { StoreU(value, kFloats, to); }

// The sanitizers cannot see what a masked access touches, so they get the portable form.
#undef TACHY_HAS_MASKS
#define TACHY_HAS_MASKS ((HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) && !HWY_IS_ASAN)

/// Touches only `count` floats, at most a vector's worth; the other lanes are 0.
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

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
