// Joining tensors, and selecting elements by index.

#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/sparse_gradients.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

Gradients concatenate_gradient(const GradContext& c) {
  std::vector<int64_t> sizes;
  sizes.reserve(c.input_count());
  for (size_t i = 0; i < c.input_count(); ++i) sizes.push_back(c.input_layout(i).shape[axis_of(c.attrs())]);
  return split(c.grad(), sizes, axis_of(c.attrs()));
}

/// The gradient of gather and of take.
Gradients lookup_gradient(const GradContext& c) {
  const Tensor zero = zeros({}, c.input_layout().dtype, c.grad().device());
  return {scatter_add(broadcast_to(zero, c.input_layout().shape), axis_of(c.attrs()), scatter_index(c),
                      c.grad())};
}

Gradients scatter_add_gradient(const GradContext& c) {
  return {c.grad(), Tensor(), c.needs(2) ? gather(c.grad(), axis_of(c.attrs()), c.input(1)) : Tensor()};
}

std::vector<Tensor> take_by_gather(const std::vector<Tensor>& x, const OpCall& call) {
  const int axis = axis_of(call.attrs);
  return {gather(x[0], axis, index_of_each(x[1], axis, call.outputs[0].shape))};
}

std::vector<Tensor> one_hot_by_scatter(const std::vector<Tensor>& x, const OpCall& call) {
  const Tensor index = unsqueeze(x[0], -1);
  return {
      scatter_add(zeros(call.outputs[0].shape, DType::int64, index.device()), -1, index, ones_like(index))};
}

std::vector<Tensor> unslice_by_scatter(const std::vector<Tensor>& x, const OpCall& call) {
  const auto& [axis, start, stop, step] = call.attrs.as<SliceAttrs>();
  const Tensor index = start + step * arange(x[0].size(axis), DType::int64, x[0].device());
  const Tensor empty = zeros(call.outputs[0].shape, x[0].dtype(), x[0].device());
  return {scatter_add(empty, axis, index_of_each(index, axis, x[0].shape()), x[0])};
}

Gradients unslice_gradient(const GradContext& c) {
  const auto& [axis, start, stop, step] = c.attrs().as<SliceAttrs>();
  return {slice(c.grad(), axis, start, stop, step)};
}

/// The source index of each position under reflection padding, along an axis of that size.
Tensor reflect(const Tensor& positions, int64_t size) {
  const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
  return abs(positions - round(positions.to(DType::float64) / period) * period).to(DType::int64);
}

std::vector<Tensor> crop_and_flip_by_gather(const std::vector<Tensor>& x, const OpCall& call) {
  const Shape& shape = call.outputs[0].shape;
  const Tensor plan = reshape(transpose(x[1]), {4, shape[0], 1, 1, 1});
  const Tensor across = arange(shape[3], DType::int64, plan.device());
  const Tensor rows =
      reflect(unsqueeze(arange(shape[2], DType::int64, plan.device()), 1) + plan[1], shape[2]);
  const Tensor columns = reflect(where(plan[3], shape[3] - 1 - across, across) + plan[2], shape[3]);
  const Tensor images = take(x[0], flatten(plan[0]));
  return {gather(gather(images, 2, broadcast_to(rows, shape)), 3, broadcast_to(columns, shape))};
}

bool equal_but_for(int axis, Shape a, const Shape& b) {
  if (a.rank() != b.rank()) return false;
  a[axis] = b[axis];
  return a == b;
}

/// Checks an index that has one entry per element, and returns the axis counted from the front.
int check_element_index(std::string_view op, const Tensor& x, int axis, const Tensor& index) {
  axis = checked_axis(op, axis, x.shape());
  check_index_type(op, index);
  if (!equal_but_for(axis, x.shape(), index.shape())) {
    refuse("{}: tensor and index may differ only along axis {}: {} and {}", op, axis, to_string(x.shape()),
           to_string(index.shape()));
  }
  return axis;
}

}  // namespace

const OpDef detail::ops::concatenate{"concatenate", 0, concatenate_gradient};
const OpDef detail::ops::gather{"gather", kReadsPart, lookup_gradient};
const OpDef detail::ops::scatter_add{"scatter_add", 0, scatter_add_gradient};
const OpDef detail::ops::take{"take", kReadsPart, lookup_gradient, take_by_gather};
const OpDef detail::ops::unslice{"unslice", 0, unslice_gradient, unslice_by_scatter};
const OpDef detail::ops::one_hot{"one_hot", 0, nullptr, one_hot_by_scatter};
const OpDef detail::ops::crop_and_flip{"crop_and_flip", 0, nullptr, crop_and_flip_by_gather};

Tensor detail::index_of_each(Tensor index, int axis, const Shape& shape) {
  while (++axis < shape.rank()) index = unsqueeze(index, -1);
  return broadcast_to(index, shape);
}

Tensor detail::scatter_index(const GradContext& c) {
  return &c.op() == &ops::take ? index_of_each(c.input(1), axis_of(c.attrs()), c.grad().shape()) : c.input(1);
}

void detail::check_index_type(std::string_view op, const Tensor& index) {
  if (index.dtype() != DType::int64) {
    refuse("{}: indices must be int64, not {}; convert them to int64 first", op, to_string(index.dtype()));
  }
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) refuse("concatenate: no tensors were given");
  Shape shape = parts.front().shape();
  axis = checked_axis("concatenate", axis, shape);
  shape[axis] = 0;
  DType dtype = DType::boolean;
  for (const Tensor& part : parts) {
    if (!equal_but_for(axis, shape, part.shape())) {
      refuse("concatenate: shapes may differ only along axis {}: {} and {}", axis,
             to_string(parts.front().shape()), to_string(part.shape()));
    }
    shape[axis] += part.size(axis);
    dtype = std::max(dtype, part.dtype());
  }
  const std::vector inputs = map_to_vector(parts, [&](const Tensor& part) { return part.to(dtype); });
  return apply(ops::concatenate, inputs, AxisAttrs{axis}, shape, dtype);
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) refuse("stack: no tensors were given");
  std::vector<Tensor> entries;
  for (const Tensor& part : parts) {
    if (part.shape() != parts.front().shape()) {
      refuse("stack: shapes differ: {} and {}", to_string(parts.front().shape()), to_string(part.shape()));
    }
    entries.push_back(unsqueeze(part, axis));
  }
  return concatenate(entries, axis);
}

Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  axis = check_element_index("gather", x, axis, index);
  return apply(ops::gather, {x, index}, AxisAttrs{axis}, index.shape(), x.dtype());
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  axis = check_element_index("scatter_add", x, axis, index);
  if (values.shape() != index.shape()) {
    refuse("scatter_add: index and values differ in shape: {} and {}", to_string(index.shape()),
           to_string(values.shape()));
  }
  const DType dtype = std::max({x.dtype(), values.dtype(), DType::int64});
  return apply(ops::scatter_add, {x.to(dtype), index, values.to(dtype)}, AxisAttrs{axis}, x.shape(), dtype);
}

Tensor take(const Tensor& x, const Tensor& index, int axis) {
  axis = checked_axis("take", axis, x.shape());
  check_index_type("take", index);
  Shape shape = x.shape();
  shape[axis] = index.numel();
  const Tensor taken = apply(ops::take, {x, flatten(index)}, AxisAttrs{axis}, shape, x.dtype());
  shape.erase(axis);
  for (int i = 0; i < index.rank(); ++i) shape.insert(axis + i, index.size(i));
  return reshape(taken, shape);
}

Tensor one_hot(const Tensor& index, int64_t count, DType dtype) {
  check_index_type("one_hot", index);
  if (count < 1) refuse("one_hot: the count must be at least 1, not {}", count);
  Shape shape = index.shape();
  shape.push_back(count);
  return apply(ops::one_hot, {index}, {}, shape, dtype);
}

Tensor detail::crop_and_flip(const Tensor& images, const Tensor& plan) {
  Shape shape = images.shape();
  shape[0] = plan.size(0);
  return apply(ops::crop_and_flip, {images, plan}, {}, shape, images.dtype());
}

}  // namespace tachy
