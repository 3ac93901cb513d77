// The softmax family, written once for lines that are rows and for lines that are columns. A block stays in
// the cache through all its passes. Masked accesses are slow, so a last vector overlaps the one before.

#include <tachy/kernels/cpu/product.h>
#include <tachy/kernels/cpu/simd/softmax.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/pack-inl.h>
#include <tachy/kernels/cpu/simd/softmax-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

/// The lines of one pass have this many slots. A slot has a vector for each of its statistics: that of one
/// row in every lane, or those of adjacent columns.
constexpr int64_t kSlots = std::max<int64_t>(kSoftmaxLines / kLanes, 16);

/// The maximum may miss a NaN, which the sum of the exponentials then has.
struct Greatest {
  static constexpr float kNeutral = -kInfinity;
  static HWY_INLINE V combine(V a, V b) { return Max(a, b); }
  static HWY_INLINE V across(V a) { return MaxOfLanes(kFloats, a); }
  static HWY_INLINE void add_run(V run, V& total, V& /*lost*/) { total = Max(total, run); }
};

/// Sums short runs, and adds those by Kahan's method.
struct Total {
  static constexpr float kNeutral = 0;
  static HWY_INLINE V combine(V a, V b) { return Add(a, b); }
  static HWY_INLINE V across(V a) { return SumOfLanes(kFloats, a); }
  static HWY_INLINE void add_run(V run, V& total, V& lost) {
    const V term = Add(run, lost);
    const V sum = Add(total, term);
    const V rest = Sub(term, Sub(sum, total));
    lost = IfThenElseZero(Lt(Abs(rest), splat(kInfinity)), rest);
    total = sum;
  }
};

/// Stores `value(at)` along `count` floats of `out` from `first` on. `value` may read what it replaces.
template <class Value>
HWY_INLINE void store_along(float* out, int64_t first, int64_t count, const Value& value) {
  const int64_t last = first + count - kLanes;
  const V end = value(last);
  for (int64_t at = first; at < last; at += kLanes) store(value(at), out + at);
  store(end, out + last);
}

// Both walks call a term with the position of a vector and its slot.

struct AlongRows {
  template <class Fold, class Term>
  HWY_INLINE void fold(V* results, const Term& term) const {
    constexpr int64_t kRun = 16 * kLanes;
    const auto repeated = FirstN(kFloats, -size & (kLanes - 1));
    for (int64_t slot = 0; slot < slots; ++slot) {
      const int64_t last = (slot + 1) * size - kLanes;
      int64_t at = slot * size;
      V total = splat(Fold::kNeutral);
      for (V lost = zero(); at + kRun < last;) {
        V run = splat(Fold::kNeutral);
        for (const int64_t end = at + kRun; at < end; at += kLanes) run = Fold::combine(run, term(at, slot));
        Fold::add_run(run, total, lost);
      }
      V run = IfThenElse(repeated, splat(Fold::kNeutral), term(last, slot));
      for (; at < last; at += kLanes) run = Fold::combine(run, term(at, slot));
      results[slot] = Fold::across(Fold::combine(total, run));
    }
  }

  template <class Term>
  HWY_INLINE void map(float* out, const Term& term) const {
    for (int64_t slot = 0; slot < slots; ++slot)
      store_along(out, slot * size, size, [&](int64_t at) TACHY_INLINED { return term(at, slot); });
  }

  static HWY_INLINE V of_lines(const float* values, int64_t slot) { return splat(values[slot]); }
  static HWY_INLINE void to_lines(V value, float* values, int64_t slot) { values[slot] = GetLane(value); }

  int64_t slots;
  int64_t size;
};

struct DownColumns {
  template <class Fold, class Term>
  HWY_INLINE void fold(V* results, const Term& term) const {
    constexpr int64_t kRun = 8;
    V lost[kSlots];
    std::fill_n(results, slots, splat(Fold::kNeutral));
    std::fill_n(lost, slots, zero());
    for (int64_t first = 0; first < size; first += kRun) {
      const int64_t count = std::min(kRun, size - first);
      for (int64_t slot = 0; slot < slots; ++slot) {
        V run = splat(Fold::kNeutral);
        for (int64_t i = 0, at = first * stride + column(slot); i < count; ++i, at += stride)
          run = Fold::combine(run, term(at, slot));
        Fold::add_run(run, results[slot], lost[slot]);
      }
    }
  }

  template <class Term>
  HWY_INLINE void map(float* out, const Term& term) const {
    for (int64_t row = 0; row < size * stride; row += stride) {
      store_along(out, row, columns, [&](int64_t at) TACHY_INLINED {
        return term(at, static_cast<uint64_t>(at - row + kLanes - 1) / kLanes);
      });
    }
  }

  HWY_INLINE V of_lines(const float* values, int64_t slot) const { return load(values + column(slot)); }
  HWY_INLINE void to_lines(V value, float* values, int64_t slot) const {
    store(value, values + column(slot));
  }
  HWY_INLINE int64_t column(int64_t slot) const { return std::min(slot * kLanes, columns - kLanes); }

  int64_t columns;
  int64_t size;
  int64_t stride;
  int64_t slots = (columns + kLanes - 1) / kLanes;
};

template <class Walk>
void softmax_gradients(const Walk walk, const SoftmaxBlock& block) {
  const auto y = [from = block.x](int64_t at) TACHY_INLINED { return load(from + at); };
  const auto g = [from = block.second](int64_t at) TACHY_INLINED { return load(from + at); };
  V totals[kSlots];
  if (block.op == SoftmaxOp::softmax_grad) {
    walk.template fold<Total>(totals, [&](int64_t at, int64_t) TACHY_INLINED { return Mul(y(at), g(at)); });
    walk.map(block.out,
             [&](int64_t at, int64_t slot) TACHY_INLINED { return Mul(y(at), Sub(g(at), totals[slot])); });
  } else {
    walk.template fold<Total>(totals, [&](int64_t at, int64_t) TACHY_INLINED { return g(at); });
    walk.map(block.out, [&](int64_t at, int64_t slot)
                            TACHY_INLINED { return NegMulAdd(exp_of_negative(y(at)), totals[slot], g(at)); });
  }
}

/// x - top, where infinity minus infinity is 0. Two negative infinities still give NaN.
HWY_INLINE V below(V x, V top) { return IfThenZeroElse(Eq(x, splat(kInfinity)), Sub(x, top)); }

template <class Walk>
void softmax_of(const Walk walk, const SoftmaxBlock& block) {
  using enum SoftmaxOp;
  if (block.op == softmax_grad || block.op == log_softmax_grad) return softmax_gradients(walk, block);
  const float* const x = block.x;
  float* const out = block.out;
  const V share = splat(block.smoothing / static_cast<float>(block.size));
  V tops[kSlots];
  V totals[kSlots];
  V others[kSlots];
  walk.template fold<Greatest>(tops, [&](int64_t at, int64_t) TACHY_INLINED { return load(x + at); });
  const auto shifted = [&](int64_t at, int64_t slot)
                           TACHY_INLINED { return below(load(x + at), tops[slot]); };

  if (block.op == softmax || block.op == cross_entropy_grad) {
    walk.template fold<Total>(totals, [&](int64_t at, int64_t slot) TACHY_INLINED {
      const V weight = exp_of_negative(shifted(at, slot));
      store(weight, out + at);
      return weight;
    });
    for (int64_t slot = 0; slot < walk.slots; ++slot) {
      const V factor = block.op == softmax ? splat(1) : walk.of_lines(block.second, slot);
      totals[slot] = Div(factor, totals[slot]);
      others[slot] = Mul(factor, share);
    }
    return walk.map(out, [&](int64_t at, int64_t slot)
                             TACHY_INLINED { return MulSub(load(out + at), totals[slot], others[slot]); });
  }

  walk.template fold<Total>(
      totals, [&](int64_t at, int64_t slot) TACHY_INLINED { return exp_of_negative(shifted(at, slot)); });
  for (int64_t slot = 0; slot < walk.slots; ++slot) totals[slot] = log(totals[slot]);
  if (block.op == log_softmax)
    return walk.map(
        out, [&](int64_t at, int64_t slot) TACHY_INLINED { return Sub(shifted(at, slot), totals[slot]); });

  if (block.smoothing > 0)
    walk.template fold<Total>(
        others, [&](int64_t at, int64_t slot) TACHY_INLINED { return Mul(shifted(at, slot), share); });
  for (int64_t slot = 0; slot < walk.slots; ++slot) {
    V loss = block.smoothing > 0 ? Sub(totals[slot], others[slot]) : totals[slot];
    if (block.smoothing < 1)
      loss =
          NegMulAdd(below(walk.of_lines(block.second, slot), tops[slot]), splat(1 - block.smoothing), loss);
    walk.to_lines(loss, out, slot);
  }
}

void softmax_of_columns(const SoftmaxBlock& block, int64_t stride) {
  softmax_of(DownColumns{block.lines, block.size, stride}, block);
}

/// Rows that are shorter than a vector are transposed, and taken as columns.
void softmax_of_short_rows(const SoftmaxBlock& block, bool second_is_whole, bool out_is_whole) {
  constexpr int64_t kPitch = 8 * kLanes;
  HWY_ALIGN float x[kLanes * kPitch];
  HWY_ALIGN float second[kLanes * kPitch];
  HWY_ALIGN float out[kLanes * kPitch];
  const int64_t lines = block.lines;
  const int64_t size = block.size;
  pack({block.x, 1, size}, size, lines, x, kPitch);
  if (block.second != nullptr)
    pack({block.second, 1, second_is_whole ? size : 1}, second_is_whole ? size : 1, lines, second, kPitch);
  softmax_of_columns({block.op, std::max(lines, kLanes), size, block.smoothing, x, second, out}, kPitch);
  // Each row's padding is overwritten by the next row.
  if (out_is_whole) pack({out, 1, kPitch}, lines, size, x, size);
  std::copy_n(out_is_whole ? x : out, out_is_whole ? lines * size : lines, block.out);
}

void softmax_of_rows(const SoftmaxBlock& block) {
  constexpr int64_t kCachedFloats = 2048;
  const int64_t size = block.size;
  const bool out_is_whole = block.op != SoftmaxOp::cross_entropy;
  const bool second_is_whole = block.op < SoftmaxOp::cross_entropy;
  const bool is_short = kLanes > 1 && size < kLanes;
  const int64_t step = is_short ? 8 * kLanes : std::clamp<int64_t>(kCachedFloats / size, 1, kSlots);
  for (int64_t first = 0; first < block.lines; first += step) {
    SoftmaxBlock part = block;
    part.lines = std::min(step, block.lines - first);
    part.x += first * size;
    part.out += out_is_whole ? first * size : first;
    if (part.second != nullptr) part.second += second_is_whole ? first * size : first;
    is_short ? softmax_of_short_rows(part, second_is_whole, out_is_whole)
             : softmax_of(AlongRows{part.lines, size}, part);
  }
}

}  // namespace

const SoftmaxKernels kSoftmaxKernels{kLanes, softmax_of_rows, softmax_of_columns};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(SoftmaxKernels, softmax_kernels, kSoftmaxKernels)
#endif
