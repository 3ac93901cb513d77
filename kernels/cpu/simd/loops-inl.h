// A loop over floats, a vector at a time.

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// Calls `body(i)` for each whole vector from `begin` up to `end`, and `body(i, count)` for what is left.
template <class Body>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
#pragma GCC unroll 1
  for (; i + kLanes <= end; i += kLanes) body(i);
  if (i < end) body(i, end - i);
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
