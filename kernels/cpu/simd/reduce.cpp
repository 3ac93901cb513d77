// Sums, maxima, minima and layer norm. Long sums are pairwise, so their error grows with log(length).

#include <cmath>

#include <tachy/kernels/cpu/simd/reduce.h>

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

struct Maximum {
  static constexpr float kNeutral = -kInfinity;
  static HWY_INLINE V combine(V a, V b) { return maximum(a, b); }
};

struct Minimum {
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
  // Two vectors at a time use all of each line that they fetch. The order is that of fold().
  for (; rows <= 256 && i + 2 * kLanes <= columns; i += 2 * kLanes) {
    V totals[2][4];
    for (auto& four : totals) std::fill_n(four, 4, splat(Op::kNeutral));
    const auto add = [&](int64_t row, int j) HWY_ATTR {
      for (int v = 0; v < 2; ++v)
        totals[v][j] = Op::combine(totals[v][j], load(x + row * stride + i + v * kLanes));
    };
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
      for (int j = 0; j < 4; ++j) add(row + j, j);
    }
    for (; row < rows; ++row) add(row, 0);
    for (int v = 0; v < 2; ++v) {
      const V* four = totals[v];
      store(Op::combine(Op::combine(four[0], four[1]), Op::combine(four[2], four[3])), out + i + v * kLanes);
    }
  }
  for (; i + kLanes <= columns; i += kLanes) store(fold<Op>(x + i, rows, stride), out + i);
  if (i < columns) store(fold<Op>(x + i, rows, stride, columns - i), out + i, columns - i);
}

template <class Op>
constexpr FoldKernels kFold{fold_row<Op>, fold_columns<Op>};

/// Calls `step(first)` for each whole vector of a row, and `step(first, count)` for the rest.
template <class Step>
HWY_INLINE void along_row(int64_t size, const Step& step) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) step(i);
  if (i < size) step(i, size - i);
}

/// In every lane, the mean over a row of `term`, which is called as along_row() does.
template <class Term>
HWY_INLINE V mean_along(int64_t size, const Term& term) {
  constexpr int64_t kRun = 256;
  V total = zero();
  V run = zero();
  for (int64_t first = 0; first < size; first += kRun) {
    along_row(std::min(kRun, size - first), [&](int64_t i, auto... part) HWY_ATTR {
      V value = term(first + i, part...);
      ((value = IfThenElseZero(FirstN(kFloats, part), value)), ...);
      run = Add(run, value);
    });
    // Kahan's sum: the next run starts from what this addition rounds away.
    const V before = total;
    total = Add(total, run);
    run = Sub(run, Sub(total, before));
  }
  return Div(SumOfLanes(kFloats, total), splat(static_cast<float>(size)));
}

/// A row's mean is the sum of two floats, since one would round away digits that tell large values apart.
struct RowStatistics {
  HWY_INLINE V centred(V x) const { return Sub(Sub(x, splat(mean)), splat(mean_rest)); }
  HWY_INLINE V unit(V x) const { return Mul(centred(x), splat(inverse)); }

  float mean;
  float mean_rest;
  /// 1 / sqrt(variance + epsilon).
  float inverse;
};

/// The statistics in float64, for the rare row whose squares do not fit float32.
struct DoubleStatistics {
  DoubleStatistics(const float* row, NormRows rows) : x(row), size(rows.size) {
    if (rows.subtracts_mean) mean = mean_of([&](int64_t i) { return double{x[i]}; });
    inverse = 1 / std::sqrt(mean_of([&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) + rows.epsilon);
  }

  template <class Term>
  double mean_of(const Term& term) const {
    double total = 0;
    for (int64_t i = 0; i < size; ++i) total += term(i);
    return total / static_cast<double>(size);
  }
  double unit(int64_t i) const { return (x[i] - mean) * inverse; }

  const float* x;
  int64_t size;
  double mean = 0;
  double inverse = 0;
};

/// Calls `finish` or `finish_double` with the start and the statistics of each row. A row's statistics are
/// one long dependency chain, so those of several rows are computed before any is used.
template <class Finish, class FinishDouble>
HWY_INLINE void with_statistics(const float* x, NormRows rows, const Finish& finish,
                                const FinishDouble& finish_double) {
  const int64_t size = rows.size;
  constexpr int64_t kRows = 8;
  RowStatistics all[kRows] = {};
  for (int64_t first = 0; first < rows.count; first += kRows) {
    const int64_t count = std::min(kRows, rows.count - first);
    for (int64_t r = 0; rows.subtracts_mean && r < count; ++r) {
      const float* row = x + (first + r) * size;
      const float offset = GetLane(mean_along(size, [&](int64_t i, auto... part) HWY_ATTR {
        return Sub(load(row + i, part...), splat(row[0]));
      }));
      all[r].mean = row[0] + offset;
      all[r].mean_rest = row[0] - all[r].mean + offset;
    }
    for (int64_t r = 0; r < count; ++r) {
      const float* row = x + (first + r) * size;
      const V variance = mean_along(size, [&](int64_t i, auto... part) HWY_ATTR {
        const V centred = all[r].centred(load(row + i, part...));
        return Mul(centred, centred);
      });
      all[r].inverse = 1 / std::sqrt(GetLane(variance) + static_cast<float>(rows.epsilon));
    }
    for (int64_t r = 0; r < count; ++r) {
      const int64_t start = (first + r) * size;
      if (all[r].inverse > 0 && all[r].inverse < 0x1p50F) {
        finish(start, all[r]);
      } else {
        finish_double(start, DoubleStatistics(x + start, rows));
      }
    }
  }
}

void norm(const float* x, const float* weight, const float* bias, NormRows rows, float* out) {
  const int64_t size = rows.size;
  const auto finish = [=](int64_t row, RowStatistics own) HWY_ATTR {
    along_row(size, [=](int64_t i, auto... part) HWY_ATTR {
      const V unit = own.unit(load(x + row + i, part...));
      store(MulAdd(unit, load(weight + i, part...), load(bias + i, part...)), out + row + i, part...);
    });
  };
  with_statistics(x, rows, finish, [=](int64_t row, const DoubleStatistics& own) {
    for (int64_t i = 0; i < size; ++i) out[row + i] = static_cast<float>(own.unit(i) * weight[i] + bias[i]);
  });
}

void norm_grad(const float* x, const float* weight, const float* incoming, NormRows rows, float* out) {
  const int64_t size = rows.size;
  const auto finish = [=](int64_t row, RowStatistics own) HWY_ATTR {
    const auto unit = [=](int64_t i, auto... part) HWY_ATTR { return own.unit(load(x + row + i, part...)); };
    const auto weighted_grad = [=](int64_t i, auto... part) HWY_ATTR {
      return Mul(load(incoming + row + i, part...), load(weight + i, part...));
    };
    const V shift = rows.subtracts_mean ? mean_along(size, weighted_grad) : zero();
    const V slope = mean_along(size, [=](int64_t i, auto... part) HWY_ATTR {
      return Mul(weighted_grad(i, part...), unit(i, part...));
    });
    along_row(size, [=](int64_t i, auto... part) HWY_ATTR {
      store(
          Mul(NegMulAdd(unit(i, part...), slope, Sub(weighted_grad(i, part...), shift)), splat(own.inverse)),
          out + row + i, part...);
    });
  };
  with_statistics(x, rows, finish, [=](int64_t row, const DoubleStatistics& own) {
    const auto weighted_grad = [=](int64_t i) { return double{incoming[row + i]} * weight[i]; };
    const double shift = rows.subtracts_mean ? own.mean_of(weighted_grad) : 0;
    const double slope = own.mean_of([&](int64_t i) { return weighted_grad(i) * own.unit(i); });
    for (int64_t i = 0; i < size; ++i)
      out[row + i] = static_cast<float>((weighted_grad(i) - shift - own.unit(i) * slope) * own.inverse);
  });
}

}  // namespace

const ReduceKernels kReduceKernels{kFold<Sum>, kFold<Maximum>, kFold<Minimum>, norm, norm_grad};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(ReduceKernels, reduce_kernels, kReduceKernels)
#endif
