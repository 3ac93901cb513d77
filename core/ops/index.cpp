// Joining tensors, and picking elements by index.

#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/op.h>
#include <tachy/core/detail/sparse_gradients.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

Tensor zeros_like_input(const GradContext& c) {
  return zeros(c.input_layout().shape, c.input_layout().dtype, c.grad().device());
}

Gradients concatenate_gradient(const GradContext& c) {
  std::vector<int64_t> sizes;
  sizes.reserve(c.input_count());
  for (size_t i = 0; i < c.input_count(); ++i) sizes.push_back(c.input_layout(i).shape[axis_of(c)]);
  return split(c.grad(), sizes, axis_of(c));
}
const OpDef kConcatenate{"concatenate", concatenate_gradient};

Gradients gather_gradient(const GradContext& c) {
  return {scatter_add(zeros_like_input(c), axis_of(c), c.input(1), c.grad())};
}
const OpDef kGather{"gather", gather_gradient};

Gradients scatter_add_gradient(const GradContext& c) {
  return {c.grad(), Tensor(), c.needs(2) ? gather(c.grad(), axis_of(c), c.input(1)) : Tensor()};
}
const OpDef kScatterAdd{"scatter_add", scatter_add_gradient};

/// The index vector of a take, repeated along the other axes of its output.
Tensor broadcast_index(const GradContext& c) {
  Tensor index = c.input(1);
  for (int axis = axis_of(c) + 1; axis < c.grad().rank(); ++axis) index = unsqueeze(index, -1);
  return broadcast_to(index, c.grad().shape());
}

Gradients take_gradient(const GradContext& c) {
  return {scatter_add(zeros_like_input(c), axis_of(c), broadcast_index(c), c.grad())};
}
const OpDef kTake{"take", take_gradient};

const OpDef kOneHot{"one_hot"};
const OpDef kCropAndFlip{"crop_and_flip"};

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

bool detail::is_lookup(const OpDef& op) { return &op == &kTake || &op == &kGather; }

Tensor detail::scatter_index(const OpDef& op, const GradContext& c) {
  return &op == &kTake ? broadcast_index(c) : c.input(1);
}

void detail::check_index_type(std::string_view op, const Tensor& index) {
  if (index.dtype() != DType::int64) {
    refuse("{}: indices must be int64, not {}; convert them with to(DType::int64)", op,
           to_string(index.dtype()));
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
  std::vector<Tensor> inputs;
  inputs.reserve(parts.size());
  for (const Tensor& part : parts) inputs.push_back(part.to(dtype));
  return apply(kConcatenate, inputs, {{axis}}, shape, dtype);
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
  return apply(kGather, {x, index}, {{axis}}, index.shape(), x.dtype());
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  axis = check_element_index("scatter_add", x, axis, index);
  if (values.shape() != index.shape()) {
    refuse("scatter_add: index and values differ in shape: {} and {}", to_string(index.shape()),
           to_string(values.shape()));
  }
  const DType dtype = std::max({x.dtype(), values.dtype(), DType::int64});
  return apply(kScatterAdd, {x.to(dtype), index, values.to(dtype)}, {{axis}}, x.shape(), dtype);
}

Tensor take(const Tensor& x, const Tensor& index, int axis) {
  axis = checked_axis("take", axis, x.shape());
  check_index_type("take", index);
  Shape shape = x.shape();
  shape[axis] = index.numel();
  const Tensor taken = apply(kTake, {x, flatten(index)}, {{axis}}, shape, x.dtype());
  shape.erase(axis);
  for (int i = 0; i < index.rank(); ++i) shape.insert(axis + i, index.size(i));
  return reshape(taken, shape);
}

Tensor one_hot(const Tensor& index, int64_t count, DType dtype) {
  check_index_type("one_hot", index);
  if (count < 1) refuse("one_hot: the count must be at least 1, not {}", count);
  Shape shape = index.shape();
  shape.push_back(count);
  return apply(kOneHot, {index}, {}, shape, dtype);
}

Tensor detail::crop_and_flip(const Tensor& images, const Tensor& plan) {
  Shape shape = images.shape();
  shape[0] = plan.size(0);
  return apply(kCropAndFlip, {images, plan}, {}, shape, images.dtype());
}

}  // namespace tachy
