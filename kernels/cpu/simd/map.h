#pragma once

#include <array>
#include <iterator>

#include <tachy/core/ops/formula.h>
#include <tachy/kernels/common/adam.h>
#include <tachy/kernels/cpu/simd/simd.h>

// Elementwise functions, and the Adam update.
namespace tachy::cpu {

/// An argument whose element i is data[i & mask]. A scalar has a mask of 0, and kMaxLanes copies in `data`.
template <class T>
struct Stream {
  const T* data;
  int64_t mask;
};

/// An elementwise function. `out` may alias an argument, and unused arguments must still be readable.
template <class T>
using MapFunction = void (*)(const Stream<T>& a, const Stream<T>& b, const Stream<T>& c, T* out,
                             int64_t count);

struct MapKernels {
  /// Indexed by Fn; null for a function that has no vector form.
  std::array<MapFunction<float>, std::size(detail::kFunctions)> functions;
  void (*adam)(const kernels::AdamStep<float>& step, const float* gradient, float* weight, float* mean,
               float* square, int64_t count);
};

const MapKernels& map_kernels();

}  // namespace tachy::cpu
