#pragma once

#include <tachy/kernels/cpu/simd/map.h>

namespace tachy::cpu {

/// The fastest form of `fn` on the instruction set in use. T is float, double, int64_t or uint8_t.
template <class T>
MapFunction<T> map_function(detail::Fn fn);

}  // namespace tachy::cpu
