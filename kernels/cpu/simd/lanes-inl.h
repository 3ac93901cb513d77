// Reductions of the lanes of vectors.

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// Combines `term(first)` up to `term(first + kCount - 1)` pairwise, neighbours first.
template <int64_t kCount, class Term, class Combine>
HWY_INLINE auto pairwise(const Term& term, const Combine& combine, int64_t first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return combine(pairwise<kCount / 2>(term, combine, first),
                   pairwise<kCount / 2>(term, combine, first + kCount / 2));
  }
}

/// The combined neighbouring lanes of `low`, then those of `high`.
template <class Vector, class Combine>
HWY_INLINE Vector fold_neighbours(Vector low, Vector high, const Combine& combine) {
#if HWY_TARGET == HWY_SCALAR
  return combine(low, high);
#else
  return combine(ConcatEven(DFromV<Vector>(), high, low), ConcatOdd(DFromV<Vector>(), high, low));
#endif
}

/// A vector whose lane i combines the lanes of `vector(i)` in the order of pairwise(). They share the
/// shuffles.
template <class Vectors, class Combine>
HWY_INLINE auto fold_lanes(const Vectors& vector, const Combine& combine) {
  using Vector = decltype(vector(0));
  return pairwise<MaxLanes(DFromV<Vector>())>(
      vector, [&](Vector low, Vector high) TACHY_INLINED { return fold_neighbours(low, high, combine); });
}

/// The same for the first `count` lanes, of `vectors`, which it overwrites.
template <class Vector, class Combine>
HWY_INLINE Vector fold_lanes(Vector* vectors, int64_t count, const Combine& combine) {
  constexpr int64_t kWidth = MaxLanes(DFromV<Vector>());
  if (count == kWidth) return fold_lanes([=](int64_t i) TACHY_INLINED { return vectors[i]; }, combine);
  for (int64_t width = kWidth; width > 1; width /= 2, count = (count + 1) / 2) {
    for (int64_t i = 0; i < count; i += 2)
      vectors[i / 2] = fold_neighbours(vectors[i], vectors[std::min(i + 1, count - 1)], combine);
  }
  return vectors[0];
}

struct Plus {
  template <class Vector>
  HWY_INLINE Vector operator()(Vector a, Vector b) const {
    return Add(a, b);
  }
};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
