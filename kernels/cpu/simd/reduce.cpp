// Sums, maxima and minima of rows and of columns.

#include <tachy/kernels/cpu/simd/reduce.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/reduce.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/lanes-inl.h>
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

struct OfFloats {
  using Result = float;
  template <class... Part>
  static HWY_INLINE V term(const float* x, Part... part) {
    return load(x, part...);
  }
};

struct Sum : OfFloats, Plus {
  static constexpr float kNeutral = 0;
};

struct Maximum : OfFloats {
  static constexpr float kNeutral = -kInfinity;
  HWY_INLINE V operator()(V a, V b) const { return maximum(a, b); }
};

struct Minimum : OfFloats {
  static constexpr float kNeutral = kInfinity;
  HWY_INLINE V operator()(V a, V b) const { return minimum(a, b); }
};

struct Squares : Plus {
  using Result = double;
  using Doubles = ScalableTag<double>;
  static constexpr double kNeutral = 0;

  template <class... Part>
  static HWY_INLINE Vec<Doubles> term(const float* x, Part... part) {
    constexpr Rebind<float, Doubles> kHalf;
    const auto narrow = [&]() TACHY_INLINED {
      if constexpr (sizeof...(part) == 0 || kLanes == 1) {
        return LoadU(kHalf, x);
      } else {
        return LowerHalf(load(x, part...));
      }
    };
    const Vec<Doubles> wide = PromoteTo(Doubles(), narrow());
    return Mul(wide, wide);
  }
};

template <class Op>
struct Fold {
  using Result = typename Op::Result;
  using Vector = Vec<ScalableTag<Result>>;
  static constexpr ScalableTag<Result> kTag{};
  static constexpr int64_t kWidth = MaxLanes(kTag);
  /// This many terms are combined pairwise before they join a partial result.
  static constexpr int64_t kRun = 8;

  /// Combines `total` with kCount vectors that lie `stride` apart. With a `part`, only in that many lanes.
  template <int64_t kCount, class... Part>
  static HWY_INLINE Vector added(Vector total, const float* x, int64_t stride, Part... part) {
    const auto term = [&](int64_t i) TACHY_INLINED { return Op::term(x + i * stride, part...); };
    Vector result = Op()(total, pairwise<kCount>(term, Op()));
    ((result = IfThenElse(FirstN(kTag, part), result, total)), ...);
    return result;
  }

  static HWY_INLINE Vector of_vectors(const float* x, int64_t count, int64_t stride) {
    Vector total = Set(kTag, Op::kNeutral);
    int64_t i = 0;
    for (; i + kRun <= count; i += kRun) total = added<kRun>(total, x + i * stride, stride);
    for (; i < count; ++i) total = added<1>(total, x + i * stride, 0);
    return total;
  }

  static HWY_INLINE void write(Vector results, Result* out, int64_t count) {
    if constexpr (std::is_same_v<Result, float>) {
      store(results, out, count);
    } else {
      Result lanes[kWidth];
      StoreU(results, kTag, lanes);
      std::copy_n(lanes, count, out);
    }
  }

  static void rows(const void* input, FoldExtent extent, void* out) {
    const int64_t size = extent.size;
    int64_t first = 0;
    for (; size <= kWidth && first + kWidth <= extent.count; first += kWidth) {
      const float* x = static_cast<const float*>(input) + first * extent.stride;
      const auto short_row = [&](int64_t row) TACHY_INLINED {
        return added<1>(Set(kTag, Op::kNeutral), x + row * extent.stride, 0, size);
      };
      StoreU(fold_lanes(short_row, Op()), kTag, static_cast<Result*>(out) + first);
    }
    for (; first < extent.count; first += kWidth) {
      const int64_t count = std::min(kWidth, extent.count - first);
      Vector totals[kWidth];
      for (int64_t row = 0; row < count; ++row) {
        const float* x = static_cast<const float*>(input) + (first + row) * extent.stride;
        const Vector total = of_vectors(x, size / kWidth, kWidth);
        const int64_t left = size % kWidth;
        totals[row] = left > 0 ? added<1>(total, x + size - left, 0, left) : total;
      }
      write(fold_lanes(totals, count, Op()), static_cast<Result*>(out) + first, count);
    }
  }

  template <int64_t kCount>
  static HWY_INLINE void add_rows(const float* x, int64_t stride, int64_t columns, Result* totals) {
    int64_t i = 0;
    for (; i + kWidth <= columns; i += kWidth)
      StoreU(added<kCount>(LoadU(kTag, totals + i), x + i, stride), kTag, totals + i);
    if (i < columns)
      StoreU(added<kCount>(LoadU(kTag, totals + i), x + i, stride, columns - i), kTag, totals + i);
  }

  /// Combines each column with its entry of `totals`. It reads along the rows, which the prefetchers follow.
  static HWY_NOINLINE void accumulate(const float* x, FoldExtent extent, Result* totals) {
    const auto [columns, size, stride] = extent;
    int64_t row = 0;
    for (; row + kRun <= size; row += kRun) add_rows<kRun>(x + row * stride, stride, columns, totals);
    for (; row < size; ++row) add_rows<1>(x + row * stride, stride, columns, totals);
  }

  static void columns(const void* input, FoldExtent extent, int64_t ways, void* out) {
    constexpr int64_t kTotals = 4096;
    const auto [count, size, stride] = extent;
    if (ways == 1 && count % kWidth == 0 && size * stride <= 2 * kTotals) {
      // A small matrix is in the cache, so its totals may as well stay in registers.
      for (int64_t i = 0; i < count; i += kWidth)
        StoreU(of_vectors(static_cast<const float*>(input) + i, size, stride), kTag,
               static_cast<Result*>(out) + i);
      return;
    }
    const int64_t strip = ways == 1 ? kTotals : kTotals / kWidth;
    const int64_t turns = ways == 1 ? size : size / kWidth;
    const int64_t left = size - turns * ways;
    alignas(64) Result totals[kTotals + 2 * kWidth];
    for (int64_t first = 0; first < count; first += strip) {
      const float* x = static_cast<const float*>(input) + first;
      const int64_t width = std::min(strip, count - first);
      for (int64_t i = 0; i < ways * width + kWidth; i += kWidth)
        StoreU(Set(kTag, Op::kNeutral), kTag, totals + i);
      if (width == stride) {
        // The rows of one turn are adjacent, so they fill the vectors however narrow they are.
        accumulate(x, {ways * width, turns, ways * stride}, totals);
        if (left > 0) accumulate(x + turns * ways * stride, {left * width, 1, 0}, totals);
      } else {
        for (int64_t way = 0; way < std::min(ways, size); ++way) {
          accumulate(x + way * stride, {width, turns, ways * stride}, totals + way * width);
          if (way < left) accumulate(x + (turns * ways + way) * stride, {width, 1, 0}, totals + way * width);
        }
      }
      for (int64_t i = 0; i < width; i += kWidth) {
        const auto of_way = [&](int64_t way) TACHY_INLINED { return LoadU(kTag, totals + way * width + i); };
        write(ways == 1 ? of_way(0) : pairwise<kWidth>(of_way, Op()), static_cast<Result*>(out) + first + i,
              std::min(kWidth, width - i));
      }
    }
  }
};

template <class Op>
constexpr FoldKernels kFold{Fold<Op>::kWidth, Fold<Op>::rows, Fold<Op>::columns};

}  // namespace

const ReduceKernels kReduceKernels{kFold<Sum>, kFold<Maximum>, kFold<Minimum>, kFold<Squares>};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(ReduceKernels, reduce_kernels, kReduceKernels)
#endif
