#pragma once

#include <cmath>
#include <concepts>
#include <numbers>

#include <tachy/core/ops/formula.h>
#include <tachy/kernels/common/elements.h>

namespace tachy::kernels {

/// base to the power of a non-negative exponent. It wraps around on overflow.
constexpr int64_t integer_power(int64_t base, int64_t exponent) {
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return static_cast<int64_t>(result);
}

template <class T>
struct Division {
  T quotient;
  T remainder;
};

/// Python's divmod(). Division by 0 gives two zeros, and the one quotient that overflows wraps around.
constexpr Division<int64_t> floored_division(int64_t a, int64_t b) {
  if (b == 0) return {0, 0};
  if (b == -1) return {static_cast<int64_t>(0 - static_cast<uint64_t>(a)), 0};
  const int64_t rest = a % b;
  if (rest != 0 && (rest < 0) != (b < 0)) return {a / b - 1, rest + b};
  return {a / b, rest};
}

/// The quotient follows from the exact remainder, since a / b may round up to a whole number.
template <std::floating_point T>
constexpr Division<T> floored_division(T a, T b) {
  const T rest = std::fmod(a, b);
  if (b == 0) return {a / b, rest};
  const bool steps_down = rest != 0 && (rest < 0) != (b < 0);
  const T nearly = (a - rest) / b - (steps_down ? 1 : 0);
  const T quotient = std::floor(nearly) + (nearly - std::floor(nearly) > T(0.5) ? 1 : 0);
  return {nearly == 0 ? std::copysign(T(0), a / b) : quotient,
          std::copysign(steps_down ? rest + b : rest, b)};
}

/// lerp, computed from the nearer end so that weights of 0 and 1 give `from` and `to` exactly.
template <class T>
constexpr T interpolate(T from, T to, T weight) {
  const bool is_early = weight < T(0.5);
  const T end = is_early ? from : to;
  const T step = is_early ? weight : weight - 1;
  if (std::abs(to - from) < std::numeric_limits<T>::infinity()) return end + step * (to - from);
  return step == 0 ? end : (1 - weight) * from + weight * to;
}

/// a * b, where 0 times an infinity is 0.
template <class T>
constexpr T product_or_zero(T a, T b) {
  return is_nan(a * b) && !is_nan(a) && !is_nan(b) ? 0 : a * b;
}

/// The distribution function and the density of a standard normal variable.
template <class T>
constexpr T normal_cdf(T x) {
  return T(0.5) * std::erfc(x * T(-0.5 * std::numbers::sqrt2));
}
template <class T>
constexpr T normal_pdf(T x) {
  return T(0.5 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi) * std::exp(T(-0.5) * x * x);
}

/// One elementwise function in plain C++: for a GPU, and for the CPU where it has no vector form.
template <detail::Fn kFn, class T>
constexpr T evaluate(T a, T b, T c) {
  using enum detail::Fn;
  using W = Wrapping<T>;
  if constexpr (kFn == neg) return -W(a);
  if constexpr (kFn == abs) return a <= 0 ? T(0 - W(a)) : a;
  if constexpr (kFn == sign) return a > 0 ? 1 : a < 0 ? -1 : a;
  if constexpr (kFn == square) return W(a) * W(a);
  if constexpr (kFn == relu) return a < 0 ? 0 : a;
  if constexpr (kFn == add) return W(a) + W(b);
  if constexpr (kFn == sub) return W(a) - W(b);
  if constexpr (kFn == mul) return W(a) * W(b);
  if constexpr (kFn == floor_divide) return floored_division(a, b).quotient;
  if constexpr (kFn == remainder) return floored_division(a, b).remainder;
  if constexpr (kFn == minimum) return b < a || is_nan(b) ? b : a;
  if constexpr (kFn == maximum) return b > a || is_nan(b) ? b : a;
  if constexpr (kFn == equal) return a == b;
  if constexpr (kFn == not_equal) return a != b;
  if constexpr (kFn == less) return a < b;
  if constexpr (kFn == less_equal) return a <= b;
  if constexpr (kFn == where) return a != 0 ? b : c;
  if constexpr (kFn == clamp) return evaluate<minimum>(evaluate<maximum>(a, b, b), c, c);
  if constexpr (kFn == pow && std::is_integral_v<T>) return integer_power(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    if constexpr (kFn == floor) return std::floor(a);
    if constexpr (kFn == ceil) return std::ceil(a);
    if constexpr (kFn == round) return std::nearbyint(a);
    if constexpr (kFn == sqrt) return std::sqrt(a);
    if constexpr (kFn == exp) return std::exp(a);
    if constexpr (kFn == expm1) return std::expm1(a);
    if constexpr (kFn == log) return std::log(a);
    if constexpr (kFn == log1p) return std::log1p(a);
    if constexpr (kFn == sin) return std::sin(a);
    if constexpr (kFn == cos) return std::cos(a);
    if constexpr (kFn == tanh) return std::tanh(a);
    if constexpr (kFn == erf) return std::erf(a);
    if constexpr (kFn == sigmoid) return 1 / (1 + std::exp(-a));
    if constexpr (kFn == softplus) return (a < 0 ? 0 : a) + std::log1p(std::exp(-std::abs(a)));
    if constexpr (kFn == div) return a / b;
    if constexpr (kFn == pow) return std::pow(a, b);
    if constexpr (kFn == lerp) return interpolate(a, b, c);
    if constexpr (kFn == mul_or_zero) return product_or_zero(a, b);
    if constexpr (kFn == sub_or_zero) return a == b && a > 0 ? 0 : a - b;
    if constexpr (kFn == share) return a == b ? 0.5 : a > b ? 0 : 1;
    if constexpr (kFn == relu_grad) return b <= 0 ? 0 : a;
    if constexpr (kFn == tanh_grad) return a * (1 - b * b);
    if constexpr (kFn == rsqrt) return 1 / std::sqrt(a);
    if constexpr (kFn == gelu) return product_or_zero(a, normal_cdf(a));
    if constexpr (kFn == silu) return product_or_zero(a, evaluate<sigmoid>(a, a, a));
    if constexpr (kFn == elu) return a > 0 ? a : std::expm1(a);
    if constexpr (kFn == leaky_relu) return a > 0 ? a : product_or_zero(a, b);
    if constexpr (kFn == sigmoid_grad) return product_or_zero(product_or_zero(a, b), 1 - b);
    if constexpr (kFn == gelu_grad)
      return product_or_zero(a, normal_cdf(b) + product_or_zero(b, normal_pdf(b)));
    if constexpr (kFn == silu_grad) {
      const T y = evaluate<sigmoid>(b, b, b);
      return product_or_zero(a, y + product_or_zero(b, y * (1 - y)));
    }
    if constexpr (kFn == clamp_grad) return b == c ? a : 0;
  }
  return a;  // copy, and floor, ceil and round of an integer
}

}  // namespace tachy::kernels
