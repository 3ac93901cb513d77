#include <tachy/kernels/cpu/simd/peak.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/peak.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

double multiply_add() {
  constexpr int kChains = 12;
  constexpr int kRounds = 200'000;
  volatile float opaque = 0.999F;  // so that the compiler can neither fold the loop nor drop it
  const V term = splat(opaque);
  V sums[kChains];
  unrolled<kChains>([&](auto i) TACHY_INLINED { sums[i] = splat(opaque); });
  for (int round = 0; round < kRounds; ++round)
    unrolled<kChains>([&](auto i) TACHY_INLINED { sums[i] = MulAdd(sums[i], term, term); });
  unrolled<kChains>([&](auto i) TACHY_INLINED { opaque = GetLane(SumOfLanes(kFloats, sums[i])); });
  return 2.0 * kChains * kRounds * kLanes;
}

}  // namespace

const PeakKernels kPeakKernels{multiply_add};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(PeakKernels, peak_kernels, kPeakKernels)
#endif
