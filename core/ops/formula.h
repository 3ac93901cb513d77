#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The attributes of elementwise ops: a formula of scalar functions.
namespace tachy::detail {

// X(name, number of arguments). Comparisons give 1 or 0.
// clang-format off
#define TACHY_FUNCTIONS(X) \
  X(copy, 1) X(neg, 1) X(abs, 1) X(sign, 1) X(floor, 1) X(ceil, 1) X(round, 1) X(square, 1) X(sqrt, 1) \
  X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1) X(sin, 1) X(cos, 1) X(tanh, 1) X(erf, 1) X(sigmoid, 1) \
  X(softplus, 1) X(relu, 1) X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(pow, 2) X(minimum, 2) X(maximum, 2) \
  X(equal, 2) X(not_equal, 2) X(less, 2) X(less_equal, 2) X(share, 2) X(relu_grad, 2) X(tanh_grad, 2) \
  X(mul_or_zero, 2) X(sub_or_zero, 2) X(floor_divide, 2) X(remainder, 2) X(where, 3) X(clamp, 3) X(lerp, 3) \
  X(rsqrt, 1) X(gelu, 1) X(silu, 1) X(elu, 1) X(leaky_relu, 2) X(sigmoid_grad, 2) X(gelu_grad, 2) \
  X(silu_grad, 2) X(clamp_grad, 3)
// clang-format on

/// The functions of elementwise ops. share(a, b) is 1, 0.5 or 0 as a is below, at or above b.
/// relu_grad(g, y), tanh_grad(g, y) and sigmoid_grad(g, y) are g times the slope where the function gave y,
/// and gelu_grad(g, x) and silu_grad(g, x) are g times the slope at x. clamp_grad(g, x, y) is g where x
/// equals y, its clamped value, and 0 elsewhere. Two take limits: mul_or_zero() gives 0 for 0 times an
/// infinity, and sub_or_zero() for infinity less infinity. floor_divide() and remainder() are NumPy's, so an
/// integer divided by 0 gives 0.
enum class Fn : uint8_t {
#define TACHY_ENUMERATOR(name, arity) name,
  TACHY_FUNCTIONS(TACHY_ENUMERATOR)
#undef TACHY_ENUMERATOR
};

struct FnInfo {
  std::string_view name;
  int arity;
};

inline constexpr FnInfo kFunctions[] = {
#define TACHY_INFO(name, arity) {#name, arity},
    TACHY_FUNCTIONS(TACHY_INFO)
#undef TACHY_INFO
};

constexpr const FnInfo& info(Fn fn) { return kFunctions[static_cast<size_t>(fn)]; }

/// One function call in a formula. An argument below the formula's input count is that input, and the numbers
/// after those are the results of earlier terms.
struct Term {
  bool operator==(const Term&) const = default;

  Fn fn;
  std::array<int, 3> args;
};

/// What an elementwise op computes: the value of its last term.
struct Formula {
  static constexpr size_t kMaxTerms = 16;
  static constexpr size_t kMaxInputs = 12;

  /// One function of the inputs in order.
  static Formula single(Fn fn) { return {static_cast<size_t>(info(fn).arity), {{fn, {0, 1, 2}}}}; }
  bool operator==(const Formula&) const = default;
  /// Nested calls, such as "exp(sub(#0, #1))". A term that is used twice comes first, as "t2 = ...; ".
  std::string label(std::string_view op) const;

  size_t input_count = 0;
  std::vector<Term> terms = {};
};

}  // namespace tachy::detail
