#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <tachy/core/dtype.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#endif

// The C++ types behind each DType, and conversions between them. GPU kernels use the constexpr ones too.
namespace tachy::kernels {

struct BFloat16 {
  uint16_t bits;
};

template <class T>
constexpr bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// Floats round to the nearest bfloat16, and truncate to an integer within its range; NaN gives 0.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To>(std::bit_cast<float>(uint32_t{value.bits} << 16));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    return {__bfloat16_as_ushort(__float2bfloat16_rn(static_cast<float>(value)))};  // one instruction
#else
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    if ((bits & 0x7FFFFFFF) > 0x7F800000) return {0x7FC0};
    return {static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
#endif
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return is_nan(value) ? 0 : static_cast<To>(std::max(value, static_cast<From>(Limits::min())));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `function` with a value of the type that `dtype` is stored as.
template <class Function>
auto with_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::boolean: return function(bool{});
    case DType::uint8: return function(uint8_t{});
    case DType::int64: return function(int64_t{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::float32: return function(float{});
    default: return function(double{});
  }
}

/// The type in which kernels do arithmetic on `dtype`: int64, float32 or float64.
constexpr DType compute_type(DType dtype) {
  return is_floating(dtype) ? std::max(dtype, DType::float32) : DType::int64;
}

template <class Function>
auto with_compute_type(DType dtype, const Function& function) {
  switch (compute_type(dtype)) {
    case DType::int64: return function(int64_t{});
    case DType::float32: return function(float{});
    default: return function(double{});
  }
}

/// The type in which arithmetic on T wraps around, since C++ leaves signed overflow undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
constexpr T plus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

}  // namespace tachy::kernels
