// Elementwise ops of several operands.

#include <algorithm>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/elementwise.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/ops/schema.h>

namespace tachy {

using namespace detail;

namespace {

constexpr ElementwiseOp kEqual{Fn::equal, Typing::comparison};
constexpr ElementwiseOp kNotEqual{Fn::not_equal, Typing::comparison};
constexpr ElementwiseOp kLess{Fn::less, Typing::comparison};
constexpr ElementwiseOp kLessEqual{Fn::less_equal, Typing::comparison};
constexpr ElementwiseOp kShare{Fn::share, Typing::real};

Gradients add_gradient(const GradContext& c) { return {c.grad(), c.grad()}; }
constexpr ElementwiseOp kAdd{Fn::add, Typing::arithmetic, add_gradient};

Gradients sub_gradient(const GradContext& c) { return {c.grad(), c.needs(1) ? -c.grad() : Tensor()}; }
constexpr ElementwiseOp kSub{Fn::sub, Typing::arithmetic, sub_gradient};

Gradients mul_gradient(const GradContext& c) {
  return {c.needs(0) ? c.grad() * c.input(1) : Tensor(), c.needs(1) ? c.grad() * c.input(0) : Tensor()};
}
constexpr ElementwiseOp kMul{Fn::mul, Typing::arithmetic, mul_gradient};

Gradients mul_or_zero_gradient(const GradContext& c) {
  return {c.needs(0) ? mul_or_zero(c.grad(), c.input(1)) : Tensor(),
          c.needs(1) ? mul_or_zero(c.grad(), c.input(0)) : Tensor()};
}
constexpr ElementwiseOp kMulOrZero{Fn::mul_or_zero, Typing::real, mul_or_zero_gradient};
constexpr ElementwiseOp kSubOrZero{Fn::sub_or_zero, Typing::real, sub_gradient};

Gradients div_gradient(const GradContext& c) {
  const Tensor scaled = c.grad() / c.input(1);
  return {scaled, c.needs(1) ? -scaled * c.output() : Tensor()};
}
constexpr ElementwiseOp kDiv{Fn::div, Typing::real, div_gradient};

// Both formulas meet 0 times infinity at a base of 0, where the limit is 0.
Gradients pow_gradient(const GradContext& c) {
  const Tensor& base = c.input(0);
  const Tensor& exponent = c.input(1);
  Gradients result(2);
  if (c.needs(0))
    result[0] = c.grad() * exponent * pow(base, where(base == 0 && exponent == 0, 1, exponent - 1));
  if (c.needs(1)) result[1] = c.grad() * c.output() * log(where(base == 0, 1, base));
  return result;
}
constexpr ElementwiseOp kPow{Fn::pow, Typing::arithmetic, pow_gradient};

/// No other op can throw for a value, so without a kernel the check falls back to the host.
std::vector<Tensor> check_exponents_on_host(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  return host_kernel("whole_exponent", x, {{x[0].shape(), DType::int64}}, [](auto inputs, auto outputs) {
    const std::span exponents = inputs[0].template values<int64_t>();
    if (const int64_t least = std::ranges::min(exponents); least < 0) refuse_exponent(least);
    std::ranges::copy(exponents, outputs[0].template values<int64_t>().begin());
  });
}

template <bool kSmaller>
Gradients choice_gradient(const GradContext& c) {
  const auto of = [&](size_t i) {
    const size_t low = kSmaller ? i : 1 - i;
    return c.needs(i) ? c.grad() * kShare({c.input(low), c.input(1 - low)}) : Tensor();
  };
  return {of(0), of(1)};
}
constexpr ElementwiseOp kMinimum{Fn::minimum, Typing::same, choice_gradient<true>};
constexpr ElementwiseOp kMaximum{Fn::maximum, Typing::same, choice_gradient<false>};

Gradients clamp_gradient(const GradContext& c) {
  const Tensor inside = c.output() == c.input(0);
  Gradients result(3);
  if (c.needs(0)) result[0] = where(inside, c.grad(), 0);
  if (c.needs(1)) result[1] = where(!inside && c.output() != c.input(2), c.grad(), 0);
  if (c.needs(2)) result[2] = where(!inside && c.output() == c.input(2), c.grad(), 0);
  return result;
}
constexpr ElementwiseOp kClamp{Fn::clamp, Typing::same, clamp_gradient};

Gradients lerp_gradient(const GradContext& c) {
  return {c.needs(0) ? c.grad() * (1 - c.input(2)) : Tensor(), c.needs(1) ? c.grad() * c.input(2) : Tensor(),
          c.needs(2) ? c.grad() * (c.input(1) - c.input(0)) : Tensor()};
}
constexpr ElementwiseOp kLerp{Fn::lerp, Typing::real, lerp_gradient};

Gradients where_gradient(const GradContext& c) {
  return {Tensor(), c.needs(1) ? where(c.input(0), c.grad(), 0) : Tensor(),
          c.needs(2) ? where(c.input(0), 0, c.grad()) : Tensor()};
}
constexpr ElementwiseOp kWhere{Fn::where, Typing::selection, where_gradient};

Tensor& rebind(Tensor& handle, char op, const Tensor& value) {
  if (impl_of(handle).is_parameter) {
    refuse("{0}= would move this handle and leave the parameter as it is; write p.assign(p {0} x)", op);
  }
  return handle = value;
}

bool is_number(const Operand& x) { return TensorAccess::tensor(x) == nullptr; }

bool is_integral(const Operand& x) {
  return is_number(x) ? TensorAccess::integer(x).has_value() : !is_floating(TensorAccess::tensor(x)->dtype());
}

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// Whether `bound` is the infinity `none` and `x` holds integers. Such a bound must not make floats of them.
bool is_no_bound(const Operand& x, const Operand& bound, double none) {
  return !is_number(x) && is_integral(x) && is_number(bound) && TensorAccess::real(bound) == none;
}

Tensor chosen(const ElementwiseOp& op, const Operand& a, const Operand& b, double none) {
  if (is_no_bound(a, b, none)) return op({a, a});
  return is_no_bound(b, a, none) ? op({b, b}) : op({a, b});
}

}  // namespace

const OpDef detail::ops::whole_exponent{"whole_exponent", 0, nullptr, check_exponents_on_host};

Tensor operator+(const Operand& a, const Operand& b) { return kAdd({a, b}); }
Tensor operator-(const Operand& a, const Operand& b) { return kSub({a, b}); }
Tensor operator*(const Operand& a, const Operand& b) { return kMul({a, b}); }
Tensor operator/(const Operand& a, const Operand& b) { return kDiv({a, b}); }
Tensor& operator+=(Tensor& a, const Operand& b) { return rebind(a, '+', a + b); }
Tensor& operator-=(Tensor& a, const Operand& b) { return rebind(a, '-', a - b); }
Tensor& operator*=(Tensor& a, const Operand& b) { return rebind(a, '*', a * b); }
Tensor& operator/=(Tensor& a, const Operand& b) { return rebind(a, '/', a / b); }

void detail::refuse_exponent(int64_t exponent) {
  refuse("pow: an integer to the negative power {} is no integer; make the base a float, as in pow(2.0, x)",
         exponent);
}

Tensor pow(const Operand& base, const Operand& exponent) {
  if (is_integral(base) && is_integral(exponent)) {
    if (is_number(exponent) && TensorAccess::real(exponent) < 0)
      return pow(base, TensorAccess::real(exponent));
    const auto widened = [](const Operand& x) {
      return is_number(x) ? x : Operand(TensorAccess::tensor(x)->to(DType::int64));
    };
    if (is_number(exponent)) return kPow({widened(base), exponent});
    const Tensor given = TensorAccess::tensor(exponent)->to(DType::int64);
    const Tensor powers = where(widened(base) == 1 || widened(base) == -1, abs(given), given);
    return kPow({widened(base), apply(ops::whole_exponent, {powers}, {}, powers.shape(), DType::int64)});
  }
  if (!is_number(base) && is_number(exponent)) {  // the common powers have vector kernels
    const Tensor x = as_floating(*TensorAccess::tensor(base));
    const double power = TensorAccess::real(exponent);
    if (power == 2) return square(x);
    if (power == 3) return square(x) * x;
    if (power == 0.5) return sqrt(x);
    if (power == -1) return 1 / x;
  }
  return kPow({base, exponent});
}

Tensor minimum(const Operand& a, const Operand& b) { return chosen(kMinimum, a, b, kUnbounded); }
Tensor maximum(const Operand& a, const Operand& b) { return chosen(kMaximum, a, b, -kUnbounded); }

Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  if (is_number(low) && is_number(high) && TensorAccess::real(low) > TensorAccess::real(high)) {
    refuse("clamp: low is above high: {} and {}", TensorAccess::real(low), TensorAccess::real(high));
  }
  if (is_no_bound(x, low, -kUnbounded)) return minimum(x, high);
  if (is_no_bound(x, high, kUnbounded)) return maximum(x, low);
  return kClamp({x, low, high});
}

Tensor lerp(const Operand& from, const Operand& to, const Operand& weight) {
  return kLerp({from, to, weight});
}

Tensor detail::mul_or_zero(const Operand& a, const Operand& b) { return kMulOrZero({a, b}); }
Tensor detail::sub_or_zero(const Operand& a, const Operand& b) { return kSubOrZero({a, b}); }

Tensor operator==(const Operand& a, const Operand& b) { return kEqual({a, b}); }
Tensor operator!=(const Operand& a, const Operand& b) { return kNotEqual({a, b}); }
Tensor operator<(const Operand& a, const Operand& b) { return kLess({a, b}); }
Tensor operator<=(const Operand& a, const Operand& b) { return kLessEqual({a, b}); }
Tensor operator>(const Operand& a, const Operand& b) { return kLess({b, a}); }
Tensor operator>=(const Operand& a, const Operand& b) { return kLessEqual({b, a}); }
Tensor operator&&(const Tensor& a, const Tensor& b) {
  return minimum(a.to(DType::boolean), b.to(DType::boolean));
}
Tensor operator||(const Tensor& a, const Tensor& b) {
  return maximum(a.to(DType::boolean), b.to(DType::boolean));
}
Tensor operator!(const Tensor& x) { return x == as_tensor(0, x.dtype(), x.device()); }
Tensor isnan(const Tensor& x) { return kNotEqual({x, x}); }
Tensor isfinite(const Tensor& x) { return abs(x) < kUnbounded; }
Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return kWhere({condition, a, b});
}

}  // namespace tachy
