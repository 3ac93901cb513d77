// The type promotion, broadcasting and gradients of all elementwise ops.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/expression.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/precision.h>

namespace tachy {

using namespace detail;

namespace {

/// The widest type among the tensors, widened further only if it cannot hold one of the numbers.
DType common_type(std::span<const Operand> operands) {
  DType dtype = DType::boolean;
  for (const Operand& x : operands) {
    if (const Tensor* tensor = TensorAccess::tensor(x)) dtype = std::max(dtype, tensor->dtype());
  }
  for (const Operand& x : operands) {
    if (TensorAccess::tensor(x) != nullptr || is_floating(dtype)) continue;
    const std::optional<int64_t> integer = TensorAccess::integer(x);
    if (!integer) {
      dtype = DType::float32;
    } else if (dtype != DType::uint8 || *integer < 0 || *integer > 255) {
      dtype = DType::int64;
    }
  }
  return dtype;
}

/// Whether `x` is a number that float32 would turn into 0 or an infinity.
bool is_beyond_float(const Operand& x) {
  const double size = std::abs(TensorAccess::real(x));
  return TensorAccess::tensor(x) == nullptr && size != 0 && std::isfinite(size) &&
         (size < std::numeric_limits<float>::min() || size > std::numeric_limits<float>::max());
}

/// The type in which a comparison of operands of the common type `dtype` rounds no integer.
DType comparison_type(std::span<const Operand> operands, DType dtype) {
  const int digits = dtype == DType::bfloat16 ? 8 : std::numeric_limits<float>::digits;
  bool rounds = false;
  bool all_whole = true;
  for (const Operand& x : operands) {
    if (const Tensor* tensor = TensorAccess::tensor(x)) {
      rounds |= tensor->dtype() == DType::int64;
      all_whole &= !is_floating(tensor->dtype());
    } else if (const double real = TensorAccess::real(x); TensorAccess::integer(x)) {
      rounds |= real != 0 && std::fmod(real, std::ldexp(1.0, std::ilogb(real) + 1 - digits)) != 0;
    } else {
      all_whole &= real == std::floor(real) && std::abs(real) < 0x1p63;
    }
  }
  if (!is_floating(dtype) || !rounds) return dtype;
  return all_whole ? DType::int64 : DType::float64;
}

bool is_one_of(Fn fn, std::initializer_list<Fn> functions) { return std::ranges::count(functions, fn) > 0; }

/// The type of the result of `fn`, comparisons aside, on operands of the common type `dtype`.
DType result_type_of(Fn fn, DType dtype) {
  using enum Fn;
  if (is_floating(dtype) ||
      is_one_of(fn, {abs, sign, floor, ceil, round, relu, minimum, maximum, clamp, where}))
    return dtype;
  if (!is_one_of(fn, {neg, square, add, sub, mul, pow, floor_divide, remainder})) return DType::float32;
  return dtype == DType::boolean ? DType::int64 : dtype;
}

/// The gradient of input i of `fn`, where that takes several functions.
Expression chained_gradient(Fn fn, const GradContext& c, size_t i) {
  using enum Fn;
  const auto of = [](Fn function, const auto&... arguments) {
    return Expression(function, {Expression(arguments)...});
  };
  const auto x = [&](size_t k = 0) { return Expression(c.input(k)); };
  const auto y = [&] { return Expression(c.output()); };
  const Expression g = c.grad();
  switch (fn) {
    case abs: return g * of(sign, x());
    case square: return 2 * g * x();
    case sqrt: return 0.5 * g / y();
    case rsqrt: return -0.5 * g * y() * y() * y();
    case expm1: return g * (y() + 1);
    case log1p: return g / (1 + x());
    case sin: return g * of(cos, x());
    case cos: return -g * of(sin, x());
    case erf: return of(mul_or_zero, 2 * std::numbers::inv_sqrtpi * g, of(exp, -of(square, x())));
    case softplus: return g * of(sigmoid, x());
    case elu: return of(where, of(less, 0, y()), g, g * (y() + 1));
    case leaky_relu:
      return of(where, of(less, 0, x()), g, of(mul_or_zero, g, x(1)));  // the slope is a number
    case div: return -(g / x(1)) * y();
    case remainder: return -g * of(floor_divide, x(0), x(1));
    case minimum: return g * of(share, x(i), x(1 - i));
    case maximum: return g * of(share, x(1 - i), x(i));
    case lerp: return g * (i == 0 ? 1 - x(2) : x(1) - x(0));
    // Both formulas meet 0 times infinity at a base of 0, where the limit is 0.
    case pow: {
      const Expression base_is_zero = of(equal, x(0), 0);
      if (i == 1) return g * y() * of(log, of(where, base_is_zero, 1, x(0)));
      return g * x(1) * of(pow, x(0), of(where, of(minimum, base_is_zero, of(equal, x(1), 0)), 1, x(1) - 1));
    }
    default: fail("{}: it has no rule for its gradient", info(fn).name);
  }
}

/// The gradient of the second input of an activation's gradient, such as tanh_grad.
Tensor slope_gradient(Fn fn, const Tensor& g, const GradContext& c) {
  if (fn == Fn::relu_grad) return {};
  const Tensor& x = c.input(1);
  if (fn == Fn::tanh_grad) return -2 * g * c.input(0) * x;
  const Tensor both = mul_or_zero(g, c.input(0));
  if (fn == Fn::sigmoid_grad) return mul_or_zero(both, 1 - 2 * x);
  if (fn == Fn::silu_grad) {
    const Tensor y = sigmoid(x);
    return mul_or_zero(both, elementwise(Fn::sigmoid_grad, {2 + x * (1 - 2 * y), y}));
  }
  const Tensor density = 0.5 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * exp(-0.5 * square(x));
  return mul_or_zero(both, mul_or_zero(2 - square(x), density));
}

/// The gradient of input i of `fn`.
Tensor input_gradient(Fn fn, const GradContext& c, size_t i) {
  Tensor g = c.grad();
  switch (fn) {
    case Fn::copy: return g.to(c.input_layout().dtype);
    case Fn::neg: return -g;
    case Fn::exp: return g * c.output();
    case Fn::log: return g / c.input();
    case Fn::add: return g;
    case Fn::sub:
    case Fn::sub_or_zero: return i == 0 ? g : -g;
    case Fn::mul: return g * c.input(1 - i);
    case Fn::mul_or_zero: return mul_or_zero(g, c.input(1 - i));
    case Fn::where: return i == 1 ? where(c.input(0), g, 0) : where(c.input(0), 0, g);
    // These read only their output, so the pre-activation need never be stored.
    case Fn::relu: return elementwise(Fn::relu_grad, {g, c.output()});
    case Fn::tanh: return elementwise(Fn::tanh_grad, {g, c.output()});
    case Fn::sigmoid: return elementwise(Fn::sigmoid_grad, {g, c.output()});
    case Fn::gelu: return elementwise(Fn::gelu_grad, {g, c.input()});
    case Fn::silu: return elementwise(Fn::silu_grad, {g, c.input()});
    case Fn::clamp: {
      const Tensor y = c.output();
      if (i == 0) return elementwise(Fn::clamp_grad, {g, c.input(0), y});
      return where(y != c.input(0) && (i == 1 ? y != c.input(2) : y == c.input(2)), g, 0);
    }
    case Fn::clamp_grad: return i == 0 ? elementwise(fn, {g, c.input(1), c.input(2)}) : Tensor();
    case Fn::relu_grad:
    case Fn::tanh_grad:
    case Fn::sigmoid_grad:
    case Fn::gelu_grad:
    case Fn::silu_grad: return i == 0 ? elementwise(fn, {g, c.input(1)}) : slope_gradient(fn, g, c);
    default: break;
  }
  if (fn == Fn::div && i == 0) return g / c.input(1);
  if (fn == Fn::remainder && i == 0) return g;
  if (fn == Fn::lerp && i == 1) return g * c.input(2);
  return chained_gradient(fn, c, i).evaluate();
}

Gradients elementwise_gradient(const GradContext& c) {
  const Fn fn = c.attrs().as<Formula>().terms.front().fn;
  Gradients gradients(c.input_count());
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (c.needs(i)) gradients[i] = input_gradient(fn, c, i);
  }
  return gradients;
}

/// The op that applies one function, and its attributes. They are made once, and never destroyed.
const std::pair<OpDef, Attrs>& op_for(Fn wanted) {
  static const auto* const kAll = [] {
    auto* all = new std::vector<std::pair<OpDef, Attrs>>;
    for (size_t i = 0; i < std::size(kFunctions); ++i) {
      const auto fn = static_cast<Fn>(i);
      const bool is_step =
          is_one_of(fn, {Fn::sign, Fn::floor, Fn::ceil, Fn::round, Fn::share, Fn::floor_divide});
      all->emplace_back(OpDef{info(fn).name, kElementwise, is_step ? nullptr : elementwise_gradient},
                        Formula::single(fn));
    }
    return all;
  }();
  return (*kAll)[static_cast<size_t>(wanted)];
}

}  // namespace

Tensor detail::elementwise(Fn fn, std::initializer_list<Operand> operands) {
  const auto& [op, attrs] = op_for(fn);
  const size_t conditions = fn == Fn::where ? 1 : 0;
  const bool compares = is_one_of(fn, {Fn::equal, Fn::not_equal, Fn::less, Fn::less_equal});
  const DType common = common_type(std::span(operands).subspan(conditions));
  const DType result = compares ? DType::boolean : result_type_of(fn, common);
  DType dtype = compares ? comparison_type(operands, common) : result;
  if (std::ranges::any_of(operands, is_beyond_float)) dtype = DType::float64;

  Shape shape;
  Device device;
  for (const Operand& x : operands) {
    const Tensor* tensor = TensorAccess::tensor(x);
    if (tensor == nullptr) continue;
    const std::optional<Shape> both = common_shape(shape, tensor->shape());
    if (!both)
      refuse("{}: shapes do not broadcast: {} and {}", op.name, to_string(shape), to_string(tensor->shape()));
    shape = *both;
    if (!is_gpu(device)) device = tensor->device();
  }

  std::vector<Tensor> inputs;
  inputs.reserve(operands.size());
  for (const Operand& x : operands)
    inputs.push_back(
        elementwise_input(x, inputs.size() < conditions ? DType::boolean : dtype, device, shape));
  return apply(op, inputs, attrs, shape, compares ? DType::boolean : dtype).to(result);
}

Tensor detail::convert(const Tensor& x, DType dtype) {
  // A conversion to bool is a comparison, which stays right when it is fused with float32 ops.
  if (dtype == DType::boolean && x.dtype() != dtype) return x != 0;
  const auto& [copy, attrs] = op_for(Fn::copy);
  return apply(copy, {x}, attrs, x.shape(), dtype);
}

void detail::copy_into(const Tensor& target, const Tensor& source) {
  const auto& [copy, attrs] = op_for(Fn::copy);
  apply_in_place(copy, {source}, attrs, {target});
}

Tensor detail::send_in_recording(const Tensor& x, Device device) {
  Recorder& recorder = *Recorder::current();
  Tensor result = recorder.temporary(Layout::dense(x.shape(), x.dtype()), device);
  const auto& [copy, attrs] = op_for(Fn::copy);
  if (x.numel() > 0) recorder.record(copy, {x}, attrs, {result}, false);
  note_history(copy, {x}, attrs, {result});
  return result;
}

bool detail::mixes_precision(const Tensor& x) {
  return is_gpu(x.device()) && current_precision() == Precision::bf16;
}

DType detail::floating_type(const Tensor& x) {
  const bool stays = x.dtype() == DType::bfloat16 ? !mixes_precision(x) : is_floating(x.dtype());
  return stays ? x.dtype() : DType::float32;
}

Tensor detail::as_floating(const Tensor& x) { return x.to(floating_type(x)); }

Tensor detail::as_precise(const Tensor& x) {
  return x.to(x.dtype() == DType::int64 ? DType::float64 : std::max(x.dtype(), DType::float32));
}

DType detail::statistics_type(DType dtype) {
  const Recorder* recorder = Recorder::current();
  const bool stays =
      recorder != nullptr && recorder->target() != nullptr && recorder->target()->avoids_float64;
  return stays ? std::max(dtype, DType::float32) : DType::float64;
}

Tensor clone(const Tensor& x) { return convert(x, x.dtype()); }

}  // namespace tachy
