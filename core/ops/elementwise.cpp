#include <algorithm>
#include <cmath>
#include <limits>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/elementwise.h>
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

/// The attributes of an op that is one function. They are made once, and never destroyed.
const Attrs& attrs_of(Fn fn) {
  static const auto* const kAll = [] {
    auto* all = new std::vector<Attrs>;
    for (size_t i = 0; i < std::size(kFunctions); ++i) all->emplace_back(Formula::single(static_cast<Fn>(i)));
    return all;
  }();
  return (*kAll)[static_cast<size_t>(fn)];
}

constexpr ElementwiseOp kCopy{Fn::copy, Typing::same, [](const GradContext& c) -> Gradients {
                                return {c.grad().to(c.input_layout().dtype)};
                              }};

}  // namespace

Tensor ElementwiseOp::operator()(std::initializer_list<Operand> operands) const {
  const size_t conditions = typing == Typing::selection ? 1 : 0;
  DType dtype = common_type(std::span(operands).subspan(conditions));
  if (typing == Typing::arithmetic && dtype == DType::boolean) dtype = DType::int64;
  if (typing == Typing::real && !is_floating(dtype)) dtype = DType::float32;
  const DType result = typing == Typing::comparison ? DType::boolean : dtype;
  if (typing == Typing::comparison) dtype = comparison_type(operands, dtype);
  if (std::ranges::any_of(operands, is_beyond_float)) dtype = DType::float64;

  Shape shape;
  Device device;
  for (const Operand& x : operands) {
    const Tensor* tensor = TensorAccess::tensor(x);
    if (tensor == nullptr) continue;
    const std::optional<Shape> both = common_shape(shape, tensor->shape());
    if (!both)
      refuse("{}: shapes do not broadcast: {} and {}", name, to_string(shape), to_string(tensor->shape()));
    shape = *both;
    if (!is_gpu(device)) device = tensor->device();
  }

  std::vector<Tensor> inputs;
  inputs.reserve(operands.size());
  for (const Operand& x : operands) {
    inputs.push_back(
        broadcast_to(as_tensor(x, inputs.size() < conditions ? DType::boolean : dtype, device), shape));
  }
  return apply(*this, inputs, attrs_of(fn), shape, typing == Typing::comparison ? DType::boolean : dtype)
      .to(result);
}

Tensor detail::convert(const Tensor& x, DType dtype) {
  // So that a copy to bool never has to do more than copy, even once it is fused with float32 ops.
  if (dtype == DType::boolean && x.dtype() != dtype) return x != 0;
  return apply(kCopy, {x}, attrs_of(Fn::copy), x.shape(), dtype);
}

void detail::copy_into(const Tensor& target, const Tensor& source) {
  apply_in_place(kCopy, {source}, attrs_of(Fn::copy), {target});
}

Tensor detail::send_in_recording(const Tensor& x, Device device) {
  Recorder& recorder = *Recorder::current();
  Tensor result = recorder.temporary(x.shape(), x.dtype(), device);
  const Attrs& attrs = attrs_of(Fn::copy);
  if (x.numel() > 0) recorder.record(kCopy, {x}, attrs, {result}, false);
  note_history(kCopy, {x}, attrs, {result});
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

double detail::usable_epsilon(double epsilon, DType dtype) {
  return std::max(epsilon, dtype == DType::float64 ? 0x1p-600 : 0x1p-200);
}

Tensor clone(const Tensor& x) { return convert(x, x.dtype()); }

}  // namespace tachy
