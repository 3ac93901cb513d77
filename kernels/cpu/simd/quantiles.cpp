// The quantile Huber loss, and the order of short rows. Both hold a vector of a row's elements, and meet the
// other elements one at a time.

#include <array>

#include <tachy/kernels/cpu/simd/quantiles.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/quantiles.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/loops-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

float quantile_huber_row(const float* quantiles, const float* midpoints, int64_t count, const float* targets,
                         int64_t target_count, float* slopes) {
  const V share = splat(static_cast<float>(1 / (static_cast<double>(count) * target_count)));
  V total = zero();
  for_each_vector(0, count, [&](int64_t i, auto... part) TACHY_INLINED {
    const V quantile = load(quantiles + i, part...);
    const V above = load(midpoints + i, part...);
    const V below = Sub(splat(1), above);
    // Two sets of sums hide the latency of an addition.
    V losses[2] = {zero(), zero()};
    V pulls[2] = {zero(), zero()};
    const auto meet = [&](int64_t j, int set) TACHY_INLINED {
      const V error = Sub(splat(targets[j]), quantile);
      const V clipped = Min(Max(error, splat(-1)), splat(1));
      const V pull = Mul(IfThenElse(Lt(error, zero()), below, above), clipped);
      losses[set] = MulAdd(pull, NegMulAdd(splat(0.5F), clipped, error), losses[set]);
      pulls[set] = Add(pulls[set], pull);
    };
    int64_t j = 0;
    for (; j + 2 <= target_count; j += 2) {
      meet(j, 0);
      meet(j + 1, 1);
    }
    if (j < target_count) meet(j, 0);
    const V loss = Mul(Add(losses[0], losses[1]), share);
    // The clipping may have dropped a NaN.
    store(IfThenElse(Eq(loss, loss), Neg(Mul(Add(pulls[0], pulls[1]), share)), loss), slopes + i, part...);
    total = Add(total, IfThenElseZero(FirstN(kFloats, std::min(count - i, kLanes)), loss));
  });
  return GetLane(SumOfLanes(kFloats, total));
}

using Keys = Vec<decltype(kInts)>;

/// Integers in the order of the floats. Both zeros are equal, and so are all NaNs, just above infinity.
HWY_INLINE Keys rank_keys(V values, bool descending) {
  const Keys bits = BitCast(kInts, values);
  const Keys nan = Set(kInts, 0x7F800001);
  const Keys magnitude = Min(And(bits, Set(kInts, 0x7FFFFFFF)), nan);
  const Keys keys = IfThenElse(And(Lt(bits, Zero(kInts)), Lt(magnitude, nan)), Neg(magnitude), magnitude);
  return descending ? Neg(keys) : keys;
}

/// The place in the sorted order of each of the keys from `first` on: the number of lesser keys, and of equal
/// ones before it.
HWY_INLINE Keys places_of(const int32_t* keys, int64_t first, int64_t length) {
  const Keys one = Set(kInts, 1);
  const Keys own = Load(kInts, keys + first);
  const Keys next = Add(own, one);
  // Four counts hide the latency of an addition.
  Keys counts[4] = {Zero(kInts), Zero(kInts), Zero(kInts), Zero(kInts)};
  const auto count_below = [&](int64_t begin, int64_t end, const auto& limit) TACHY_INLINED {
    const auto meet = [&](int64_t j, Keys& count) TACHY_INLINED {
      const auto is_below = Lt(Set(kInts, keys[j]), limit(j));
#if HWY_TARGET == HWY_AVX3
      count = Keys{_mm512_mask_add_epi32(count.raw, is_below.raw, count.raw, one.raw)};
#else
      count = Sub(count, VecFromMask(kInts, is_below));
#endif
    };
    int64_t j = begin;
    for (; j + 4 <= end; j += 4) unrolled<4>([&](auto k) TACHY_INLINED { meet(j + k, counts[k]); });
    for (; j < end; ++j) meet(j, counts[0]);
  };
  // A window on this table has ones in the lanes that come after a given one.
  static constexpr auto kSteps = [] {
    std::array<int32_t, 2 * kLanes> steps{};
    std::fill(steps.begin() + kLanes, steps.end(), 1);
    return steps;
  }();
  const int64_t end = std::min(first + kLanes, length);
  count_below(0, first, [&](int64_t) TACHY_INLINED { return next; });
  count_below(first, end, [&](int64_t j) TACHY_INLINED {
    return Add(own, LoadU(kInts, kSteps.data() + kLanes - 1 - (j - first)));
  });
  count_below(end, length, [&](int64_t) TACHY_INLINED { return own; });
  return Add(Add(counts[0], counts[1]), Add(counts[2], counts[3]));
}

// Counting takes time quadratic in the length, but has no branch and is stable.
void argsort_by_counting(const float* values, int64_t rows, int64_t length, bool descending, int64_t* indices,
                         int64_t count) {
  HWY_ALIGN int32_t keys[kMaxRankedLength];
  HWY_ALIGN int32_t places[kMaxRankedLength];
  int64_t order[kMaxRankedLength];
  for (int64_t row = 0; row < rows; ++row, values += length, indices += count) {
    for_each_vector(0, length, [&](int64_t i, auto... part) TACHY_INLINED {
      Store(rank_keys(load(values + i, part...), descending), kInts, keys + i);
    });
    for (int64_t i = 0; i < length; i += kLanes) Store(places_of(keys, i, length), kInts, places + i);
    int64_t* const whole = count == length ? indices : order;
    for (int64_t i = 0; i < length; ++i) whole[places[i]] = i;
    if (count < length) std::copy_n(order, count, indices);
  }
}

}  // namespace

const QuantileKernels kQuantileKernels{quantile_huber_row, argsort_by_counting};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(QuantileKernels, quantile_kernels, kQuantileKernels)
#endif
