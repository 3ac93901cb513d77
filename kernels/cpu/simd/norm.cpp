// Layer and RMS norm, and the two passes of group norm.

#include <cmath>

#include <tachy/kernels/cpu/simd/norm.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/norm.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/lanes-inl.h>
#include <tachy/kernels/cpu/simd/loops-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE V only(V x) { return x; }
HWY_INLINE V only(V x, int64_t count) { return IfThenElseZero(FirstN(kFloats, count), x); }

/// Up to one row for each lane. A row's statistics are a long chain, so those of all are finished together.
class RowBatch {
 public:
  RowBatch(const float* x, int64_t count, NormRows rows) : x_(x), count_(count), size_(rows.size) {
    if (!rows.subtracts_mean) return;
    for (int64_t r = 0; r < count; ++r) mean[r] = x[r * size_];
    float offsets[1][kLanes];
    means_of(offsets, [&](V* sums, int64_t r, int64_t i, auto... part) TACHY_INLINED {
      sums[0] = Add(sums[0], only(Sub(load(x + r * rows.size + i, part...), splat(mean[r])), part...));
    });
    const V first = load(mean);
    store(Add(first, load(offsets[0])), mean);
    store(Add(Sub(first, load(mean)), load(offsets[0])), mean_rest);
  }

  /// Writes kCount means for each row. `add(sums, row, i, part...)` adds the terms at i.
  template <int kCount, class AddTerms>
  HWY_INLINE void means_of(float (&means)[kCount][kLanes], const AddTerms& add) const {
    constexpr int64_t kRun = 32 * kLanes;
    V all[kCount][kLanes] = {};
    for (int64_t r = 0; r < count_; ++r) {
      V totals[kCount];
      V runs[kCount];
      unrolled<kCount>([&](int k) TACHY_INLINED { totals[k] = runs[k] = zero(); });
      for (int64_t first = 0; first < size_; first += kRun) {
        for_each_vector(first, std::min(first + kRun, size_),
                        [&](int64_t i, auto... part) TACHY_INLINED { add(runs, r, i, part...); });
        // Kahan's sum: the next run starts from what this addition rounds away.
        unrolled<kCount>([&](int k) TACHY_INLINED {
          const V before = totals[k];
          totals[k] = Add(before, runs[k]);
          runs[k] = Sub(runs[k], Sub(totals[k], before));
        });
      }
      unrolled<kCount>([&](int k) TACHY_INLINED { all[k][r] = totals[k]; });
    }
    for (int k = 0; k < kCount; ++k)
      store(Div(fold_lanes(all[k], count_, Plus()), splat(static_cast<float>(size_))), means[k]);
  }

  template <class... Part>
  HWY_INLINE V centred(int64_t r, int64_t i, Part... part) const {
    return only(Sub(Sub(load(x_ + r * size_ + i, part...), splat(mean[r])), splat(mean_rest[r])), part...);
  }

  /// A row's mean is the sum of two floats, since one would round away digits that tell large values apart.
  float mean[kLanes] = {};
  float mean_rest[kLanes] = {};

 private:
  const float* x_;
  int64_t count_;
  int64_t size_;
};

/// As many rows as stay in the first-level cache from pass to pass.
int64_t rows_per_batch(int64_t floats_per_row) {
  return std::clamp<int64_t>(4096 / floats_per_row, 1, kLanes);
}

/// A batch's last pass fetches the next batch, whose passes would otherwise wait for one array after another.
template <class... Arrays>
HWY_INLINE void prefetch_at(int64_t position, Arrays... arrays) {
  (__builtin_prefetch(arrays + position), ...);
}

/// Replaces variances by 1 / sqrt(variance + epsilon).
HWY_INLINE void invert(float* variances, double epsilon) {
  store(Div(splat(1), Sqrt(Add(load(variances), splat(static_cast<float>(epsilon))))), variances);
}

bool squares_fit(float inverse) { return inverse > 0 && inverse < 0x1p50F; }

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

[[gnu::cold]] void norm_in_double(const float* x, const float* weight, const float* bias, NormRows rows,
                                  float* out) {
  const DoubleStatistics own(x, rows);
  for (int64_t i = 0; i < rows.size; ++i) out[i] = static_cast<float>(own.unit(i) * weight[i] + bias[i]);
}

[[gnu::cold]] void grad_in_double(const float* x, const float* weight, const float* grad, NormRows rows,
                                  float* out, float* sums) {
  const DoubleStatistics own(x, rows);
  const auto pull = [=](int64_t i) { return double{grad[i]} * weight[i]; };
  const double shift = rows.subtracts_mean ? own.mean_of(pull) : 0;
  const double slope = own.mean_of([&](int64_t i) { return pull(i) * own.unit(i); });
  for (int64_t i = 0; i < rows.size; ++i) {
    out[i] = static_cast<float>((pull(i) - shift - own.unit(i) * slope) * own.inverse);
    if (sums == nullptr) continue;
    sums[i] += static_cast<float>(grad[i] * own.unit(i));
    sums[rows.size + i] += grad[i];
  }
}

void norm_rows(const float* x, const float* weight, const float* bias, NormRows rows, float* out) {
  const int64_t size = rows.size;
  const int64_t most = rows_per_batch(size);
  for (int64_t first = 0; first < rows.count; first += most) {
    const int64_t count = std::min(most, rows.count - first);
    const RowBatch batch(x + first * size, count, rows);
    float inverses[1][kLanes];
    batch.means_of(inverses, [&](V* sums, int64_t r, int64_t i, auto... part) TACHY_INLINED {
      const V centred = batch.centred(r, i, part...);
      sums[0] = Add(sums[0], Mul(centred, centred));
    });
    invert(inverses[0], rows.epsilon);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t row = (first + r) * size;
      if (!squares_fit(inverses[0][r])) {
        norm_in_double(x + row, weight, bias, rows, out + row);
        continue;
      }
      const V mean = splat(batch.mean[r]);
      const V rest = splat(batch.mean_rest[r]);
      const V inverse = splat(inverses[0][r]);
      for_each_vector(0, size, [&](int64_t i, auto... part) TACHY_INLINED {
        const V unit = Mul(Sub(Sub(load(x + row + i, part...), mean), rest), inverse);
        prefetch_at(row + most * size + i, x, out);
        store(MulAdd(unit, load(weight + i, part...), load(bias + i, part...)), out + row + i, part...);
      });
    }
  }
}

void norm_rows_grad(const float* x, const float* weight, const float* grad, NormRows rows, float* out,
                    float* sums) {
  const int64_t size = rows.size;
  const int64_t most = rows_per_batch(2 * size);
  for (int64_t first = 0; first < rows.count; first += most) {
    const int64_t count = std::min(most, rows.count - first);
    const RowBatch batch(x + first * size, count, rows);
    float means[3][kLanes];
    batch.means_of(means, [&](V* totals, int64_t r, int64_t i, auto... part) TACHY_INLINED {
      const V centred = batch.centred(r, i, part...);
      const V pull = Mul(load(grad + (first + r) * size + i, part...), load(weight + i, part...));
      totals[0] = Add(totals[0], Mul(centred, centred));
      totals[1] = Add(totals[1], pull);
      totals[2] = Add(totals[2], Mul(pull, centred));
    });
    invert(means[0], rows.epsilon);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t row = (first + r) * size;
      if (!squares_fit(means[0][r]) || !std::isfinite(means[2][r])) {
        grad_in_double(x + row, weight, grad + row, rows, out + row, sums);
        continue;
      }
      const V mean = splat(batch.mean[r]);
      const V rest = splat(batch.mean_rest[r]);
      const V inverse = splat(means[0][r]);
      const V shift = splat(rows.subtracts_mean ? means[1][r] : 0);
      const V slope = splat(means[2][r] * means[0][r]);
      for_each_vector(0, size, [&](int64_t i, auto... part) TACHY_INLINED {
        const V unit = Mul(Sub(Sub(load(x + row + i, part...), mean), rest), inverse);
        prefetch_at(row + most * size + i, x, grad, out);
        const V g = load(grad + row + i, part...);
        const V pull = Mul(g, load(weight + i, part...));
        store(Mul(NegMulAdd(unit, slope, Sub(pull, shift)), inverse), out + row + i, part...);
        if (sums == nullptr) return;
        store(MulAdd(g, unit, load(sums + i, part...)), sums + i, part...);
        store(Add(g, load(sums + size + i, part...)), sums + size + i, part...);
      });
    }
  }
}

/// In both layouts, a channel's pixels are dealt in turn to kLanes partial sums, a tile of turns at a time.
/// After each chunk of pixels the partial sums are combined pairwise, and added to a float64 total.
template <int kCount>
struct PlaneSums {
  static constexpr int64_t kTile = 4;
  static constexpr int64_t kChunk = 64 * kLanes;

  /// Adds to `sums` the terms of kTurns vectors that lie `stride` apart.
  template <int kTurns, class... Part>
  static HWY_INLINE void add(V* sums, const NormPlanes& p, int64_t at, int64_t stride, V centre,
                             Part... part) {
    V tile[kCount];
    unrolled<kTurns>([&](int turn) TACHY_INLINED {
      const V d = only(Sub(load(p.x + at + turn * stride, part...), centre), part...);
      tile[kDeviations] = turn == 0 ? d : Add(tile[kDeviations], d);
      tile[kSquaredDeviations] = turn == 0 ? Mul(d, d) : MulAdd(d, d, tile[kSquaredDeviations]);
      if constexpr (kCount > kGrads) {
        const V g = load(p.grad + at + turn * stride, part...);
        tile[kGrads] = turn == 0 ? g : Add(tile[kGrads], g);
        tile[kGradsTimesDeviations] = turn == 0 ? Mul(g, d) : MulAdd(g, d, tile[kGradsTimesDeviations]);
      }
    });
    unrolled<kCount>([&](int k) TACHY_INLINED { sums[k] = Add(sums[k], tile[k]); });
  }

  static HWY_INLINE void add_to_totals(V chunk, int64_t channels, double* totals) {
    float lanes[kLanes];
    store(chunk, lanes);
    for (int64_t c = 0; c < channels; ++c) totals[c * kPlaneSums] += lanes[c];
  }

  static void of_dense_channels(const NormPlanes p, const float* centres, double* totals) {
    for (int64_t first = 0; first < p.channels; first += kLanes) {
      const int64_t count = std::min(kLanes, p.channels - first);
      for (int64_t begin = 0; begin < p.pixels; begin += kChunk) {
        V all[kCount][kLanes] = {};
        for (int64_t c = 0; c < count; ++c) {
          const V centre = splat(centres[first + c]);
          V sums[kCount];
          unrolled<kCount>([&](int k) TACHY_INLINED { sums[k] = zero(); });
          int64_t at = (first + c) * p.pixels + begin;
          const int64_t end = at + std::min(kChunk, p.pixels - begin);
          for (; at + kTile * kLanes <= end; at += kTile * kLanes) add<kTile>(sums, p, at, kLanes, centre);
          for_each_vector(at, end, [&](int64_t i, auto... part) TACHY_INLINED {
            add<1>(sums, p, i, 0, centre, part...);
          });
          unrolled<kCount>([&](int k) TACHY_INLINED { all[k][c] = sums[k]; });
        }
        for (int k = 0; k < kCount; ++k)
          add_to_totals(fold_lanes(all[k], count, Plus()), count, totals + first * kPlaneSums + k);
      }
    }
  }

  static void of_last_channels(const NormPlanes p, const float* centres, double* totals) {
    constexpr int64_t kStrip = 128;
    for (int64_t first = 0; first < p.channels; first += kStrip) {
      const int64_t count = std::min(kStrip, p.channels - first);
      const int64_t vectors = (count + kLanes - 1) / kLanes;
      for (int64_t begin = 0; begin < p.pixels; begin += kChunk) {
        // For each partial sum and each vector of channels, kCount sums.
        V all[kStrip * kCount];
        for (int64_t i = 0; i < kLanes * vectors * kCount; ++i) all[i] = zero();
        const auto add_pixels = [&](auto turns, int64_t pixel) TACHY_INLINED {
          V* sums = all + pixel % kLanes * vectors * kCount;
          for_each_vector(first, first + count, [&](int64_t c, auto... part) TACHY_INLINED {
            add<turns>(sums, p, pixel * p.pixel_stride + c, kLanes * p.pixel_stride,
                       load(centres + c, part...), part...);
            sums += kCount;
            // The hardware's prefetchers lose track of a tile's interleaved rows.
            for (int64_t turn = turns; turn < 2 * turns && pixel + 2 * turns * kLanes <= p.pixels; ++turn) {
              const int64_t ahead = (pixel + turn * kLanes) * p.pixel_stride + c;
              __builtin_prefetch(p.x + ahead);
              if (kCount > kGrads) __builtin_prefetch(p.grad + ahead);
            }
          });
        };
        const int64_t end = std::min(begin + kChunk, p.pixels);
        int64_t pixel = begin;
        for (; pixel + kTile * kLanes <= end; pixel += kTile * kLanes) {
          for (int64_t way = 0; way < kLanes; ++way)
            add_pixels(std::integral_constant<int, kTile>(), pixel + way);
        }
        for (; pixel < end; ++pixel) add_pixels(std::integral_constant<int, 1>(), pixel);
        for (int64_t i = 0; i < vectors * kCount; ++i) {
          const auto of_way = [&](int64_t way) TACHY_INLINED { return all[way * vectors * kCount + i]; };
          const int64_t c = i / kCount * kLanes;
          add_to_totals(pairwise<kLanes>(of_way, Plus()), std::min(kLanes, count - c),
                        totals + (first + c) * kPlaneSums + i % kCount);
        }
      }
    }
  }

  static void run(const NormPlanes& p, const float* centres, double* totals) {
    p.pixel_stride == 0 ? of_dense_channels(p, centres, totals) : of_last_channels(p, centres, totals);
  }
};

void sum_planes(const NormPlanes& planes, const float* centres, double* sums) {
  std::fill_n(sums, planes.channels * kPlaneSums, 0);
  planes.grad == nullptr ? PlaneSums<kGrads>::run(planes, centres, sums)
                         : PlaneSums<kPlaneSums>::run(planes, centres, sums);
}

void scale_planes(const NormPlanes& planes, const PlaneFactors& factors, float* out) {
  const NormPlanes p = planes;
  const PlaneFactors f = factors;
  const auto finish = [&](int64_t at, V centre, V scale, V offset, V gain, auto... part) TACHY_INLINED {
    const V y = MulAdd(Sub(load(p.x + at, part...), centre), scale, offset);
    store(p.grad == nullptr ? y : MulAdd(load(p.grad + at, part...), gain, y), out + at, part...);
  };
  for (int64_t c = 0; p.pixel_stride == 0 && c < p.channels; ++c) {
    const V own[] = {splat(f.means[c]), splat(f.scales[c]), splat(f.offsets[c]), splat(f.gains[c])};
    for_each_vector(c * p.pixels, (c + 1) * p.pixels, [&](int64_t at, auto... part) TACHY_INLINED {
      finish(at, own[0], own[1], own[2], own[3], part...);
    });
  }
  for (int64_t pixel = 0; p.pixel_stride != 0 && pixel < p.pixels; ++pixel) {
    for_each_vector(0, p.channels, [&](int64_t c, auto... part) TACHY_INLINED {
      finish(pixel * p.pixel_stride + c, load(f.means + c, part...), load(f.scales + c, part...),
             load(f.offsets + c, part...), load(f.gains + c, part...), part...);
    });
  }
}

}  // namespace

const NormKernels kNormKernels{norm_rows, norm_rows_grad, sum_planes, scale_planes};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(NormKernels, norm_kernels, kNormKernels)
#endif
