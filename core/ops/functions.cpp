// Elementwise ops of one operand.

#include <numbers>

#include <tachy/core/ops.h>
#include <tachy/core/ops/elementwise.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

Tensor relu_grad(const Tensor& g, const Tensor& y);
Tensor tanh_grad(const Tensor& g, const Tensor& y);

/// The gradient function of an op with one input, from `rule`, which gives that input's gradient.
template <Tensor (*rule)(const GradContext&)>
Gradients only(const GradContext& c) {
  return {rule(c)};
}

constexpr ElementwiseOp kSign{Fn::sign, Typing::same};
constexpr ElementwiseOp kFloor{Fn::floor, Typing::same};
constexpr ElementwiseOp kCeil{Fn::ceil, Typing::same};
constexpr ElementwiseOp kRound{Fn::round, Typing::same};

Tensor d_neg(const GradContext& c) { return -c.grad(); }
constexpr ElementwiseOp kNeg{Fn::neg, Typing::arithmetic, only<d_neg>};

Tensor d_abs(const GradContext& c) { return c.grad() * sign(c.input()); }
constexpr ElementwiseOp kAbs{Fn::abs, Typing::same, only<d_abs>};

Tensor d_square(const GradContext& c) { return 2 * c.grad() * c.input(); }
constexpr ElementwiseOp kSquare{Fn::square, Typing::arithmetic, only<d_square>};

Tensor d_sqrt(const GradContext& c) { return 0.5 * c.grad() / c.output(); }
constexpr ElementwiseOp kSqrt{Fn::sqrt, Typing::real, only<d_sqrt>};

Tensor d_exp(const GradContext& c) { return c.grad() * c.output(); }
constexpr ElementwiseOp kExp{Fn::exp, Typing::real, only<d_exp>};

Tensor d_expm1(const GradContext& c) { return c.grad() * (c.output() + 1); }
constexpr ElementwiseOp kExpm1{Fn::expm1, Typing::real, only<d_expm1>};

Tensor d_log(const GradContext& c) { return c.grad() / c.input(); }
constexpr ElementwiseOp kLog{Fn::log, Typing::real, only<d_log>};

Tensor d_log1p(const GradContext& c) { return c.grad() / (1 + c.input()); }
constexpr ElementwiseOp kLog1p{Fn::log1p, Typing::real, only<d_log1p>};

Tensor d_sin(const GradContext& c) { return c.grad() * cos(c.input()); }
constexpr ElementwiseOp kSin{Fn::sin, Typing::real, only<d_sin>};

Tensor d_cos(const GradContext& c) { return -c.grad() * sin(c.input()); }
constexpr ElementwiseOp kCos{Fn::cos, Typing::real, only<d_cos>};

Tensor d_erf(const GradContext& c) {
  return mul_or_zero(2 * std::numbers::inv_sqrtpi * c.grad(), exp(-square(c.input())));
}
constexpr ElementwiseOp kErf{Fn::erf, Typing::real, only<d_erf>};

Tensor d_sigmoid(const GradContext& c) {
  return mul_or_zero(mul_or_zero(c.grad(), c.output()), 1 - c.output());
}
constexpr ElementwiseOp kSigmoid{Fn::sigmoid, Typing::real, only<d_sigmoid>};

Tensor d_softplus(const GradContext& c) { return c.grad() * sigmoid(c.input()); }
constexpr ElementwiseOp kSoftplus{Fn::softplus, Typing::real, only<d_softplus>};

// These two read only their output, so the value before the activation need never be stored.

Tensor d_relu(const GradContext& c) { return relu_grad(c.grad(), c.output()); }
constexpr ElementwiseOp kRelu{Fn::relu, Typing::same, only<d_relu>};

Tensor d_tanh(const GradContext& c) { return tanh_grad(c.grad(), c.output()); }
constexpr ElementwiseOp kTanh{Fn::tanh, Typing::real, only<d_tanh>};

Tensor d_relu_grad(const GradContext& c) { return c.needs(0) ? relu_grad(c.grad(), c.input(1)) : Tensor(); }
constexpr ElementwiseOp kReluGrad{Fn::relu_grad, Typing::real, only<d_relu_grad>};

Gradients d_tanh_grad(const GradContext& c) {
  return {c.needs(0) ? tanh_grad(c.grad(), c.input(1)) : Tensor(),
          c.needs(1) ? -2 * c.grad() * c.input(0) * c.input(1) : Tensor()};
}
constexpr ElementwiseOp kTanhGrad{Fn::tanh_grad, Typing::real, d_tanh_grad};

Tensor relu_grad(const Tensor& g, const Tensor& y) { return kReluGrad({g, y}); }
Tensor tanh_grad(const Tensor& g, const Tensor& y) { return kTanhGrad({g, y}); }

}  // namespace

Tensor operator-(const Tensor& x) { return kNeg({x}); }
Tensor abs(const Tensor& x) { return kAbs({x}); }
Tensor sign(const Tensor& x) { return kSign({x}); }
Tensor floor(const Tensor& x) { return kFloor({x}); }
Tensor ceil(const Tensor& x) { return kCeil({x}); }
Tensor round(const Tensor& x) { return kRound({x}); }
Tensor square(const Tensor& x) { return kSquare({x}); }
Tensor sqrt(const Tensor& x) { return kSqrt({x}); }
Tensor exp(const Tensor& x) { return kExp({x}); }
Tensor expm1(const Tensor& x) { return kExpm1({x}); }
Tensor log(const Tensor& x) { return kLog({x}); }
Tensor log1p(const Tensor& x) { return kLog1p({x}); }
Tensor sin(const Tensor& x) { return kSin({x}); }
Tensor cos(const Tensor& x) { return kCos({x}); }
Tensor tanh(const Tensor& x) { return kTanh({x}); }
Tensor erf(const Tensor& x) { return kErf({x}); }
Tensor sigmoid(const Tensor& x) { return kSigmoid({x}); }
Tensor softplus(const Tensor& x) { return kSoftplus({x}); }
Tensor relu(const Tensor& x) { return kRelu({x}); }

Tensor rsqrt(const Tensor& x) { return 1 / sqrt(x); }
Tensor atanh(const Tensor& x) { return 0.5 * (log1p(x) - log1p(-as_floating(x))); }
Tensor leaky_relu(const Tensor& x, double slope) {
  return where(x > 0, x, slope == 0 ? mul_or_zero(slope, x) : slope * x);
}
Tensor silu(const Tensor& x) { return mul_or_zero(x, sigmoid(x)); }
Tensor gelu(const Tensor& x) { return mul_or_zero(0.5 * x, 1 + erf(x * (0.5 * std::numbers::sqrt2))); }

Tensor elu(const Tensor& x) {
  const Tensor positive = x > 0;
  return where(positive, x, expm1(where(positive, 0, x)));  // the unused side must not overflow
}

}  // namespace tachy
