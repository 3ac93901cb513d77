#include <cmath>
#include <limits>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/export/onnx/elementwise.h>

namespace tachy::detail {
namespace {

/// Formulas on values of one arithmetic type.
struct Arithmetic {
  template <class... Values>
  OnnxValue operator()(const std::string& op, Values... operands) const {
    return g.node(op, {operand(operands)...});
  }
  OnnxValue operand(OnnxValue value) const { return value; }
  OnnxValue operand(double number) const { return g.scalar(number, dtype); }

  OnnxGraph& g;
  DType dtype;
};

/// Kahan's formula: the ratio cancels the rounding error of 1 + x.
OnnxValue log1p_of(const Arithmetic& op, OnnxValue x) {
  const OnnxValue sum = op("Add", x, 1);
  const OnnxValue rounded = op("Sub", sum, 1);
  const OnnxValue ratio = op("Where", op("Equal", rounded, x), 1, op("Div", x, rounded));
  return op("Where", op("Equal", sum, 1), x, op("Mul", op("Log", sum), ratio));
}

/// Only for 0 and an infinity is the product NaN and the sum not.
OnnxValue product_or_zero_of(const Arithmetic& op, OnnxValue a, OnnxValue b) {
  const OnnxValue product = op("Mul", a, b);
  const OnnxValue sum = op("Add", a, b);
  return op("Where", op("And", op("IsNaN", product), op("Equal", sum, sum)), 0, product);
}

/// ONNX Runtime's Sigmoid is 0 below -18, where a logarithm of it would be infinite.
OnnxValue sigmoid_of(const Arithmetic& op, OnnxValue x) {
  return op("Reciprocal", op("Add", op("Exp", op("Neg", x)), 1));
}

OnnxValue normal_cdf_of(const Arithmetic& op, OnnxValue x) {
  refuse_onnx_float64("erf", op.dtype);
  return op("Mul", op("Add", op("Erf", op("Mul", x, 0.5 * std::numbers::sqrt2)), 1), 0.5);
}

/// It starts from the nearer end, so that weights of 0 and 1 give the ends exactly.
OnnxValue lerp_of(const Arithmetic& op, OnnxValue from, OnnxValue to, OnnxValue weight) {
  const OnnxValue is_early = op("Less", weight, 0.5);
  const OnnxValue end = op("Where", is_early, from, to);
  const OnnxValue step = op("Where", is_early, weight, op("Sub", weight, 1));
  const OnnxValue span = op("Sub", to, from);
  const OnnxValue mixed = op("Add", op("Mul", op("Sub", 1, weight), from), op("Mul", weight, to));
  return op("Where", op("Less", op("Abs", span), std::numeric_limits<double>::infinity()),
            op("Add", end, op("Mul", step, span)), op("Where", op("Equal", step, 0), end, mixed));
}

/// Python's divmod(), as NumPy has it: an integer divided by 0 gives two zeros.
std::pair<OnnxValue, OnnxValue> floored_division_of(const Arithmetic& op, OnnxValue a, OnnxValue b) {
  const bool is_real = is_floating(op.dtype);
  const OnnxValue is_zero = op("Equal", b, 0);
  // A processor traps on an integer division by 0, and on that of the least int64 by -1.
  const OnnxValue is_unsafe = op("Or", is_zero, op("Equal", b, -1));
  const OnnxValue divisor = is_real ? b : op("Where", is_unsafe, 1, b);
  const OnnxValue rest = is_real ? op.g.node("Mod", {a, b}, {{"fmod", 1}})
                                 : op("Sub", a, op("Mul", op("Div", a, divisor), divisor));
  const OnnxValue steps_down = op("Less", op("Mul", op("Sign", rest), op("Sign", b)), 0);
  const OnnxValue quotient = op("Sub", op("Div", op("Sub", a, rest), divisor), op("Where", steps_down, 1, 0));
  return {is_real ? op("Where", is_zero, op("Div", a, b), op("Round", quotient))
                  : op("Where", is_unsafe, op("Mul", a, b), quotient),
          op("Where", steps_down, op("Add", rest, b), rest)};
}

/// Square and multiply, since Pow rounds integers to float64.
OnnxValue integer_power_of(const Arithmetic& op, OnnxValue base, OnnxValue exponent) {
  OnnxValue result = op.operand(1);
  for (int bit = 0; bit < 63; ++bit) {
    result = op("Mul", result, op("Where", op("Equal", op("Mod", exponent, 2), 1), base, 1));
    base = op("Mul", base, base);
    exponent = op("Div", exponent, 2);
  }
  return result;
}

}  // namespace

OnnxValue onnx_convert(OnnxGraph& g, OnnxValue x, DType from, DType to) {
  if (from == to) return x;
  if (!is_floating(from) || is_floating(to) || to == DType::boolean) return g.cast(x, to_string(to));
  const Arithmetic op{g, onnx_arithmetic_type(from)};
  x = onnx_convert(g, x, from, op.dtype);
  x = op("Where", op("IsNaN", x), 0, x);
  if (to == DType::uint8) return g.cast(op("Clip", x, 0, 255), "uint8");
  return op("Where", op("Less", x, 0x1p63), g.cast(op("Max", x, -0x1p63), "int64"),
            g.scalar(std::numeric_limits<int64_t>::max(), DType::int64));
}

OnnxValue onnx_function(OnnxGraph& g, Fn fn, const std::vector<OnnxValue>& operands, DType dtype) {
  const Arithmetic op{g, dtype};
  const bool is_real = is_floating(dtype);
  const OnnxValue a = operands.front();
  const OnnxValue b = operands[std::min<size_t>(1, operands.size() - 1)];
  const OnnxValue c = operands.back();
  switch (fn) {
    case Fn::copy: return a;
    case Fn::neg: return op("Neg", a);
    case Fn::abs: return op("Abs", a);
    case Fn::sign: return op("Sign", a);
    case Fn::floor: return is_real ? op("Floor", a) : a;
    case Fn::ceil: return is_real ? op("Ceil", a) : a;
    case Fn::round: return is_real ? op("Round", a) : a;
    case Fn::square: return op("Mul", a, a);
    case Fn::sqrt: return op("Sqrt", a);
    case Fn::exp: return op("Exp", a);
    // Unlike exp(x) - 1, this is precise near 0.
    case Fn::expm1: return op("Mul", op("Tanh", op("Mul", a, 0.5)), op("Add", op("Exp", a), 1));
    case Fn::log: return op("Log", a);
    case Fn::log1p: return log1p_of(op, a);
    case Fn::sin: return op("Sin", a);
    case Fn::cos: return op("Cos", a);
    case Fn::tanh: return op("Tanh", a);
    case Fn::erf: refuse_onnx_float64("erf", dtype); return op("Erf", a);
    case Fn::sigmoid: return sigmoid_of(op, a);
    case Fn::softplus:
      if (dtype == DType::float32) return op("Softplus", a);
      return op("Add", op("Relu", a), log1p_of(op, op("Exp", op("Neg", op("Abs", a)))));
    case Fn::relu: return is_real ? op("Relu", a) : op("Max", a, 0);
    case Fn::add: return op("Add", a, b);
    case Fn::sub: return op("Sub", a, b);
    case Fn::mul: return op("Mul", a, b);
    case Fn::div: return op("Div", a, b);
    case Fn::pow: return is_real ? op("Pow", a, b) : integer_power_of(op, a, b);
    case Fn::minimum: return op("Min", a, b);
    case Fn::maximum: return op("Max", a, b);
    case Fn::equal: return op("Equal", a, b);
    case Fn::not_equal: return op("Not", op("Equal", a, b));
    case Fn::less: return op("Less", a, b);
    case Fn::less_equal: return op("LessOrEqual", a, b);
    case Fn::share: return op("Where", op("Equal", a, b), 0.5, op("Where", op("Greater", a, b), 0, 1));
    case Fn::relu_grad: return op("Where", op("LessOrEqual", b, 0), 0, a);
    case Fn::tanh_grad: return op("Mul", a, op("Sub", 1, op("Mul", b, b)));
    case Fn::rsqrt: return op("Reciprocal", op("Sqrt", a));
    case Fn::gelu: return product_or_zero_of(op, a, normal_cdf_of(op, a));
    case Fn::silu: return product_or_zero_of(op, a, sigmoid_of(op, a));
    case Fn::elu: return op("Where", op("Greater", a, 0), a, onnx_function(g, Fn::expm1, {a}, dtype));
    case Fn::leaky_relu: return op("Where", op("Greater", a, 0), a, product_or_zero_of(op, a, b));
    case Fn::sigmoid_grad: return product_or_zero_of(op, product_or_zero_of(op, a, b), op("Sub", 1, b));
    case Fn::gelu_grad: {
      const OnnxValue density = op("Mul", op("Exp", op("Mul", op("Mul", b, b), -0.5)),
                                   0.5 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
      return product_or_zero_of(op, a, op("Add", normal_cdf_of(op, b), product_or_zero_of(op, b, density)));
    }
    case Fn::silu_grad: {
      const OnnxValue y = sigmoid_of(op, b);
      return product_or_zero_of(op, a,
                                op("Add", y, product_or_zero_of(op, b, op("Mul", y, op("Sub", 1, y)))));
    }
    case Fn::clamp_grad: return op("Where", op("Equal", b, c), a, 0);
    case Fn::mul_or_zero: return product_or_zero_of(op, a, b);
    case Fn::sub_or_zero:
      return op("Where", op("And", op("Equal", a, b), op("Greater", b, 0)), 0, op("Sub", a, b));
    case Fn::floor_divide: return floored_division_of(op, a, b).first;
    case Fn::remainder: return floored_division_of(op, a, b).second;
    case Fn::where: return op("Where", a, b, c);
    case Fn::clamp: return op("Min", op("Max", a, b), c);
    case Fn::lerp: return lerp_of(op, a, b, c);
  }
  fail("export_onnx: there is no elementwise function number {}", static_cast<int>(fn));
}

OnnxValue onnx_integer_power(OnnxGraph& g, OnnxValue base, uint64_t exponent) {
  const Arithmetic op{g, DType::int64};
  if (exponent == 0) return op("Add", op("Mul", base, 0), 1);
  if (exponent == 1) return base;
  const OnnxValue even = onnx_integer_power(g, op("Mul", base, base), exponent / 2);
  return exponent % 2 == 0 ? even : op("Mul", even, base);
}

OnnxValue onnx_zeros_unless(OnnxGraph& g, OnnxValue condition) {
  return g.node("Gather", {g.integers({0}), g.cast(condition, "int64")});
}

void refuse_onnx_float64(std::string_view op, DType dtype) {
  if (dtype == DType::float64)
    refuse("export_onnx: ONNX Runtime has no {} for float64; convert its operands to float32", op);
}

}  // namespace tachy::detail
