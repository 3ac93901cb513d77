// Reductions of the lanes of vectors.

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// A vector whose lane i combines the lanes of vectors[i], pairwise, for each i below `count`. There is at
/// most one vector for each lane. They share the shuffles, and are overwritten.
template <class Vector, class Combine>
HWY_INLINE Vector fold_lanes(Vector* vectors, [[maybe_unused]] int64_t count,
                             [[maybe_unused]] const Combine& combine) {
#if HWY_TARGET != HWY_SCALAR
  constexpr DFromV<Vector> kTag;
  for (size_t width = MaxLanes(kTag); width > 1; width /= 2, count = (count + 1) / 2) {
    for (int64_t i = 0; i < count; i += 2) {
      const Vector low = vectors[i];
      const Vector high = vectors[std::min(i + 1, count - 1)];
      vectors[i / 2] = combine(ConcatEven(kTag, high, low), ConcatOdd(kTag, high, low));
    }
  }
#endif
  return vectors[0];
}

/// Combines `term(first)` up to `term(first + kCount - 1)` pairwise, in the order of fold_lanes().
template <int64_t kCount, class Term, class Combine>
HWY_INLINE auto pairwise(const Term& term, const Combine& combine, int64_t first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return combine(pairwise<kCount / 2>(term, combine, first),
                   pairwise<kCount / 2>(term, combine, first + kCount / 2));
  }
}

struct Plus {
  template <class Vector>
  HWY_INLINE Vector operator()(Vector a, Vector b) const {
    return Add(a, b);
  }
};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
