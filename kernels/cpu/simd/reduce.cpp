// Sums, maxima and minima. Long runs are halved, so that rounding grows with the logarithm of the length.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/reduce.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

struct Sum {
  static constexpr float kNeutral = 0;
  static HWY_INLINE V combine(V a, V b) { return Add(a, b); }
};

struct Greatest {
  static constexpr float kNeutral = -kInfinity;
  static HWY_INLINE V combine(V a, V b) { return maximum(a, b); }
};

struct Least {
  static constexpr float kNeutral = kInfinity;
  static HWY_INLINE V combine(V a, V b) { return minimum(a, b); }
};

/// Folds `count` vectors that lie `stride` apart. With a `part`, each has only that many lanes.
template <class Op, class... Part>
V fold(const float* x, int64_t count, int64_t stride, Part... part) {
  if (count > 256) {
    const int64_t half = count / 2;
    return Op::combine(fold<Op>(x, half, stride, part...),
                       fold<Op>(x + half * stride, count - half, stride, part...));
  }
  V totals[4] = {splat(Op::kNeutral), splat(Op::kNeutral), splat(Op::kNeutral), splat(Op::kNeutral)};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int j = 0; j < 4; ++j) totals[j] = Op::combine(totals[j], load(x + (i + j) * stride, part...));
  }
  for (; i < count; ++i) totals[0] = Op::combine(totals[0], load(x + i * stride, part...));
  return Op::combine(Op::combine(totals[0], totals[1]), Op::combine(totals[2], totals[3]));
}

template <class Op>
float fold_row(const float* x, int64_t count) {
  const int64_t rest = count % kLanes;
  V total = fold<Op>(x, count / kLanes, kLanes);
  total = Op::combine(total,
                      IfThenElse(FirstN(kFloats, rest), load(x + count - rest, rest), splat(Op::kNeutral)));
  for (int64_t width = kLanes; width > 1; width /= 2)
    total = Op::combine(evens(total, total), odds(total, total));
  return GetLane(total);
}

template <class Op>
void fold_columns(const float* x, int64_t rows, int64_t stride, int64_t columns, float* out) {
  int64_t i = 0;
  for (; i + kLanes <= columns; i += kLanes) store(fold<Op>(x + i, rows, stride), out + i);
  if (i < columns) store(fold<Op>(x + i, rows, stride, columns - i), out + i, columns - i);
}

template <class Op>
constexpr FoldKernels kFold{fold_row<Op>, fold_columns<Op>};

constexpr ReduceKernels kTable{kFold<Sum>, kFold<Greatest>, kFold<Least>};

}  // namespace
}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {
const PerTarget<ReduceKernels> kReduceKernels = TACHY_PER_TARGET(kTable);
}
#endif
