#include <tachy/core/compiler/recorder.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

const OpDef detail::ops::fill{"fill"};
const OpDef detail::ops::range{"range"};

Tensor detail::as_tensor(const Operand& x, DType dtype, Device device) {
  if (const Tensor* tensor = TensorAccess::tensor(x)) return tensor->to(dtype);
  return full({}, x, dtype, device);
}

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  check_shape("zeros", shape);
  // Fresh pages are zero already, and take no memory until they are used.
  if (Recorder::current() == nullptr) return allocate_tensor(shape, dtype, device, true);
  return full(shape, 0, dtype, device);
}

Tensor ones(const Shape& shape, DType dtype, Device device) { return full(shape, 1, dtype, device); }

Tensor full(const Shape& shape, const Operand& value, DType dtype, Device device) {
  if (const Tensor* tensor = TensorAccess::tensor(value))
    return convert(broadcast_to(tensor->to(device), shape), dtype);
  if (const auto integer = TensorAccess::integer(value); integer && !is_floating(dtype))
    return generate(ops::fill, FillAttrs{integer, {}}, shape, dtype, device);
  return generate(ops::fill, FillAttrs{std::nullopt, {TensorAccess::real(value)}}, shape, dtype, device);
}

Tensor zeros_like(const Tensor& x) { return zeros(x.shape(), x.dtype(), x.device()); }

Tensor ones_like(const Tensor& x) { return ones(x.shape(), x.dtype(), x.device()); }

Tensor arange(int64_t count, DType dtype, Device device) {
  return generate(ops::range, RangeAttrs{{0}, {1}}, {count}, dtype, device);
}

Tensor linspace(double first, double last, int64_t count, DType dtype, Device device) {
  const double step = count > 1 ? (last - first) / static_cast<double>(count - 1) : 0;
  Tensor result = generate(ops::range, RangeAttrs{{first}, {step}}, {count}, dtype, device);
  if (count > 1) result[-1].assign(last);
  return result;
}

Tensor eye(int64_t size, DType dtype, Device device) {
  const Tensor index = arange(size, DType::int64, device);
  return (unsqueeze(index, 1) == index).to(dtype);
}

}  // namespace tachy
