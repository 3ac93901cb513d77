#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>

namespace tachy {

using namespace detail;

namespace {

/// The indices that `positions` in and around an axis of that size take their values from.
Tensor padding_sources(const Tensor& positions, int64_t size, PadMode mode) {
  if (mode == PadMode::edge) return clamp(positions, 0, size - 1);
  if (mode == PadMode::wrap) return remainder(positions, size);
  const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
  const Tensor phase = remainder(positions, period);
  return minimum(phase, period - phase);
}

Tensor pad_axis(const Tensor& x, int axis, int64_t before, int64_t after, PadMode mode,
                const Operand& value) {
  if (mode != PadMode::constant) {
    const Tensor positions = arange(before + x.size(axis) + after, DType::int64, x.device()) - before;
    return take(x, padding_sources(positions, x.size(axis), mode), axis);
  }
  const auto border = [&](int64_t width) {
    Shape shape = x.shape();
    shape[axis] = width;
    return broadcast_to(full({}, value, x.dtype(), x.device()), shape);
  };
  std::vector parts{x};
  if (before > 0) parts.insert(parts.begin(), border(before));
  if (after > 0) parts.push_back(border(after));
  return concatenate(parts, axis);
}

}  // namespace

PadMode parse_pad_mode(std::string_view name) {
  if (name == "replicate") return PadMode::edge;
  if (name == "circular") return PadMode::wrap;
  return static_cast<PadMode>(index_of_name("padding mode", name, {"constant", "reflect", "edge", "wrap"}));
}

Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths, PadMode mode,
           const Operand& value) {
  if (std::ssize(widths) != x.rank()) {
    refuse("pad: needs one (before, after) for each axis of shape {}, not {}", to_string(x.shape()),
           widths.size());
  }
  if (const Tensor* tensor = TensorAccess::tensor(value); tensor != nullptr && tensor->rank() != 0)
    refuse("pad: the value must be a scalar, not of shape {}", to_string(tensor->shape()));
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [before, after] = widths[axis];
    if (std::min(before, after) < 0)
      refuse("pad: widths may not be negative, as ({}, {}) is; slice() crops", before, after);
    if (mode != PadMode::constant && shape[axis] == 0 && std::max(before, after) > 0)
      refuse("pad: only a constant can pad axis {} of shape {}, which is empty", axis, to_string(x.shape()));
    check_shape("pad", {std::max(before, after)});  // so that the sum cannot overflow
    shape[axis] += before + after;
  }
  check_shape("pad", shape);
  if (shape == x.shape()) return clone(x);

  Tensor padded = x;
  for (int axis = x.rank(); axis-- > 0;) {
    const auto [before, after] = widths[axis];
    if (before > 0 || after > 0) padded = pad_axis(padded, axis, before, after, mode, value);
  }
  return padded;
}

}  // namespace tachy
