#pragma once

#include <algorithm>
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

constexpr bool is_listed(detail::Fn fn, std::initializer_list<detail::Fn> functions) {
  return std::ranges::find(functions, fn) != functions.end();
}

/// The time of `fn`, roughly, in additions.
constexpr int relative_cost(detail::Fn fn) {
  using enum detail::Fn;
  if (fn == pow) return 32;
  const bool is_series = is_listed(fn, {exp, expm1, log, log1p, sin, cos, tanh, erf, sigmoid, softplus, elu,
                                        silu, silu_grad, gelu, gelu_grad});
  return is_series ? 8 : is_listed(fn, {div, sqrt, rsqrt, floor_divide, remainder}) ? 4 : 1;
}

struct MapKernels {
  /// Indexed by Fn; null for a function that has no vector form.
  std::array<MapFunction<float>, std::size(detail::kFunctions)> of_floats;
  std::array<MapFunction<double>, std::size(detail::kFunctions)> of_doubles;
  void (*adam)(const kernels::AdamStep<float>& step, const float* gradient, float* weight, float* mean,
               float* square, int64_t count);
};

const MapKernels& map_kernels();

}  // namespace tachy::cpu
