#pragma once

#include <array>
#include <iterator>

#include <tachy/core/ops/formula.h>
#include <tachy/kernels/common/adam.h>
#include <tachy/kernels/cpu/simd/simd.h>

// Elementwise functions, and the Adam update.
namespace tachy::cpu {

/// An elementwise function of arrays. `out` may be an argument, and unused arguments must still be readable.
template <class T>
using MapFunction = void (*)(const T* a, const T* b, const T* c, T* out, int64_t count);

struct MapKernels {
  /// Indexed by Fn; null for a function that has no vector form.
  std::array<MapFunction<float>, std::size(detail::kFunctions)> of_floats;
  std::array<MapFunction<double>, std::size(detail::kFunctions)> of_doubles;
  void (*adam)(const kernels::AdamStep<float>& step, const float* gradient, float* weight, float* mean,
               float* square, int64_t count);
};

const MapKernels& map_kernels();

}  // namespace tachy::cpu
