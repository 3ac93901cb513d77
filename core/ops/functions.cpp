// The elementwise operators and functions.

#include <algorithm>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/expression.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// The decomposition of whole_exponent. No primitive can throw for a value, so it runs on the host.
std::vector<Tensor> check_exponents_on_host(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  return host_kernel("whole_exponent", x, {{x[0].shape(), DType::int64}}, [](auto inputs, auto outputs) {
    const std::span exponents = inputs[0].template values<int64_t>();
    if (const int64_t least = std::ranges::min(exponents); least < 0) refuse_exponent(least);
    std::ranges::copy(exponents, outputs[0].template values<int64_t>().begin());
  });
}

Tensor& rebind(Tensor& handle, char op, const Tensor& value) {
  if (impl_of(handle).is_parameter) {
    refuse("{0}= would rebind this handle and leave the parameter as it is; write p.assign(p {0} x)", op);
  }
  return handle = value;
}

bool is_number(const Operand& x) { return TensorAccess::tensor(x) == nullptr; }

bool is_integral(const Operand& x) {
  return is_number(x) ? TensorAccess::integer(x).has_value() : !is_floating(TensorAccess::tensor(x)->dtype());
}

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// Whether `bound` is the infinity `none` and `x` holds integers, which it must not promote to floats.
bool is_open_bound(const Operand& x, const Operand& bound, double none) {
  return !is_number(x) && is_integral(x) && is_number(bound) && TensorAccess::real(bound) == none;
}

Tensor extremum(Fn fn, const Operand& a, const Operand& b, double none) {
  if (is_open_bound(a, b, none)) return elementwise(fn, {a, a});
  return is_open_bound(b, a, none) ? elementwise(fn, {b, b}) : elementwise(fn, {a, b});
}

Gradients cube_gradient(const GradContext& c) {
  return {(3 * Expression(Fn::square, {c.input()}) * c.grad()).evaluate()};
}

Gradients atanh_gradient(const GradContext& c) {
  const Expression x = c.input();
  return {(c.grad() / ((1 - x) * (1 + x))).evaluate()};
}

constexpr OpDef kCube{"cube", kElementwise, cube_gradient, Expression::decompose};
constexpr OpDef kAtanh{"atanh", kElementwise, atanh_gradient, Expression::decompose};

}  // namespace

const OpDef detail::ops::whole_exponent{"whole_exponent", 0, nullptr, check_exponents_on_host};

Tensor operator+(const Operand& a, const Operand& b) { return elementwise(Fn::add, {a, b}); }
Tensor operator-(const Operand& a, const Operand& b) { return elementwise(Fn::sub, {a, b}); }
Tensor operator*(const Operand& a, const Operand& b) { return elementwise(Fn::mul, {a, b}); }
Tensor operator/(const Operand& a, const Operand& b) { return elementwise(Fn::div, {a, b}); }
Tensor floor_divide(const Operand& a, const Operand& b) { return elementwise(Fn::floor_divide, {a, b}); }
Tensor remainder(const Operand& a, const Operand& b) { return elementwise(Fn::remainder, {a, b}); }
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
    if (is_number(exponent)) return elementwise(Fn::pow, {widened(base), exponent});
    const Tensor given = TensorAccess::tensor(exponent)->to(DType::int64);
    const Tensor powers = where(widened(base) == 1 || widened(base) == -1, abs(given), given);
    return elementwise(
        Fn::pow, {widened(base), apply(ops::whole_exponent, {powers}, {}, powers.shape(), DType::int64)});
  }
  if (!is_number(base) && is_number(exponent)) {  // the common powers have vector kernels
    const Tensor x = as_floating(*TensorAccess::tensor(base));
    const double power = TensorAccess::real(exponent);
    if (power == 2) return square(x);
    if (power == 3) return (Expression(Fn::square, {x}) * x).evaluate(kCube);
    if (power == 0.5) return sqrt(x);
    if (power == -1) return 1 / x;
  }
  return elementwise(Fn::pow, {base, exponent});
}

Tensor minimum(const Operand& a, const Operand& b) { return extremum(Fn::minimum, a, b, kUnbounded); }
Tensor maximum(const Operand& a, const Operand& b) { return extremum(Fn::maximum, a, b, -kUnbounded); }

Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  if (is_number(low) && is_number(high) && TensorAccess::real(low) > TensorAccess::real(high)) {
    refuse("clamp: low is above high: {} and {}", TensorAccess::real(low), TensorAccess::real(high));
  }
  if (is_open_bound(x, low, -kUnbounded)) return minimum(x, high);
  if (is_open_bound(x, high, kUnbounded)) return maximum(x, low);
  return elementwise(Fn::clamp, {x, low, high});
}

Tensor lerp(const Operand& from, const Operand& to, const Operand& weight) {
  return elementwise(Fn::lerp, {from, to, weight});
}

Tensor detail::mul_or_zero(const Operand& a, const Operand& b) {
  return elementwise(Fn::mul_or_zero, {a, b});
}
Tensor detail::sub_or_zero(const Operand& a, const Operand& b) {
  return elementwise(Fn::sub_or_zero, {a, b});
}

Tensor operator==(const Operand& a, const Operand& b) { return elementwise(Fn::equal, {a, b}); }
Tensor operator!=(const Operand& a, const Operand& b) { return elementwise(Fn::not_equal, {a, b}); }
Tensor operator<(const Operand& a, const Operand& b) { return elementwise(Fn::less, {a, b}); }
Tensor operator<=(const Operand& a, const Operand& b) { return elementwise(Fn::less_equal, {a, b}); }
Tensor operator>(const Operand& a, const Operand& b) { return elementwise(Fn::less, {b, a}); }
Tensor operator>=(const Operand& a, const Operand& b) { return elementwise(Fn::less_equal, {b, a}); }
Tensor operator&&(const Tensor& a, const Tensor& b) {
  return minimum(a.to(DType::boolean), b.to(DType::boolean));
}
Tensor operator||(const Tensor& a, const Tensor& b) {
  return maximum(a.to(DType::boolean), b.to(DType::boolean));
}
Tensor operator!(const Tensor& x) { return x == as_tensor(0, x.dtype(), x.device()); }
Tensor isnan(const Tensor& x) { return elementwise(Fn::not_equal, {x, x}); }
Tensor isfinite(const Tensor& x) { return abs(x) < kUnbounded; }
Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return elementwise(Fn::where, {condition, a, b});
}

Tensor operator-(const Tensor& x) { return elementwise(Fn::neg, {x}); }
Tensor abs(const Tensor& x) { return elementwise(Fn::abs, {x}); }
Tensor sign(const Tensor& x) { return elementwise(Fn::sign, {x}); }
Tensor floor(const Tensor& x) { return elementwise(Fn::floor, {x}); }
Tensor ceil(const Tensor& x) { return elementwise(Fn::ceil, {x}); }
Tensor round(const Tensor& x) { return elementwise(Fn::round, {x}); }
Tensor square(const Tensor& x) { return elementwise(Fn::square, {x}); }
Tensor sqrt(const Tensor& x) { return elementwise(Fn::sqrt, {x}); }
Tensor exp(const Tensor& x) { return elementwise(Fn::exp, {x}); }
Tensor expm1(const Tensor& x) { return elementwise(Fn::expm1, {x}); }
Tensor log(const Tensor& x) { return elementwise(Fn::log, {x}); }
Tensor log1p(const Tensor& x) { return elementwise(Fn::log1p, {x}); }
Tensor sin(const Tensor& x) { return elementwise(Fn::sin, {x}); }
Tensor cos(const Tensor& x) { return elementwise(Fn::cos, {x}); }
Tensor tanh(const Tensor& x) { return elementwise(Fn::tanh, {x}); }
Tensor erf(const Tensor& x) { return elementwise(Fn::erf, {x}); }
Tensor sigmoid(const Tensor& x) { return elementwise(Fn::sigmoid, {x}); }
Tensor softplus(const Tensor& x) { return elementwise(Fn::softplus, {x}); }
Tensor relu(const Tensor& x) { return elementwise(Fn::relu, {x}); }
Tensor rsqrt(const Tensor& x) { return elementwise(Fn::rsqrt, {x}); }
Tensor silu(const Tensor& x) { return elementwise(Fn::silu, {x}); }
Tensor gelu(const Tensor& x) { return elementwise(Fn::gelu, {x}); }
Tensor elu(const Tensor& x) { return elementwise(Fn::elu, {x}); }
Tensor leaky_relu(const Tensor& x, double slope) { return elementwise(Fn::leaky_relu, {x, slope}); }

Tensor atanh(const Tensor& x) {
  const Expression real = x.to(is_floating(x.dtype()) ? x.dtype() : DType::float32);
  return ((Expression(Fn::log1p, {real}) - Expression(Fn::log1p, {-real})) * 0.5).evaluate(kAtanh);
}

}  // namespace tachy
