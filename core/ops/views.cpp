#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/sparse_gradients.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/schema.h>
#include <tachy/core/ops/views.h>

namespace tachy {

using namespace detail;

namespace {

Gradients reshape_gradient(const GradContext& c) { return {reshape(c.grad(), c.input_layout().shape)}; }

Gradients permute_gradient(const GradContext& c) {
  return {permute(c.grad(), c.attrs().as<PermuteAttrs>().inverse)};
}

Gradients broadcast_gradient(const GradContext& c) {
  const Tensor g = c.grad();
  const Shape& shape = c.input_layout().shape;
  Shape repeated;
  for (int axis = -g.rank(); axis < 0; ++axis) {
    if (axis < -shape.rank() || shape[axis] != g.size(axis)) repeated.push_back(axis);
  }
  return {reshape(sum(g, repeated).to(g.dtype()), shape)};
}

Gradients slice_gradient(const GradContext& c) {
  const Tensor g = c.grad();
  return {g.shape() == c.input_layout().shape ? g : apply_for_input(ops::unslice, {g}, c)};
}

Gradients split_gradient(const GradContext& c) { return {concatenate(c.grads(), axis_of(c.attrs()))}; }

/// Consumes the caller's handle, so that assign() can detect a write to a view of a temporary.
Tensor view_of(const OpDef& op, Tensor&& x, Attrs attrs, const Layout& view) {
  const Tensor base = std::move(x);
  return apply_views(op, base, std::move(attrs), {view}).front();
}

Layout sliced(Layout layout, int axis, int64_t start, int64_t count, int64_t step) {
  layout.shape[axis] = count;
  if (layout.numel() > 0) layout.offset += start * layout.strides[axis];
  layout.strides[axis] *= step;
  return layout;
}

}  // namespace

const OpDef detail::ops::reshape{"reshape", kView, reshape_gradient};
const OpDef detail::ops::permute{"permute", kView, permute_gradient};
const OpDef detail::ops::broadcast_to{"broadcast_to", kView, broadcast_gradient};
const OpDef detail::ops::slice{"slice", kView | kReadsPart, slice_gradient};
const OpDef detail::ops::split{"split", kView | kReadsPart, split_gradient};

std::vector<Layout> detail::view_layouts(const Node& node, const Layout& input) {
  const Shape& shape = node.outputs.front().layout.shape;
  std::vector<Layout> views;
  if (node.op == &ops::reshape) {
    if (const std::optional<Layout> view = reshaped(input, shape)) views.push_back(*view);
  } else if (node.op == &ops::permute) {
    views.push_back({input.dtype, shape, shape, input.offset});
    for (int axis = 0; axis < input.rank(); ++axis)
      views.back().strides[static_cast<int>(node.attrs.as<PermuteAttrs>().inverse[axis])] =
          input.strides[axis];
  } else if (node.op == &ops::slice) {
    const auto& [axis, start, stop, step] = node.attrs.as<SliceAttrs>();
    views.push_back(sliced(input, axis, start, shape[axis], step));
  } else if (node.op == &ops::split) {
    const int axis = axis_of(node.attrs);
    int64_t start = 0;
    for (const Node::Output& output : node.outputs) {
      views.push_back(sliced(input, axis, start, output.layout.shape[axis], 1));
      start += output.layout.shape[axis];
    }
  }
  return views;
}

Tensor reshape(Tensor x, const Shape& shape) {
  Shape sizes = shape;
  const auto* unknown = std::ranges::find(shape, -1);
  const int free_axis = unknown == shape.end() ? -1 : static_cast<int>(unknown - shape.begin());
  if (free_axis >= 0) sizes[free_axis] = 1;
  check_shape("reshape", sizes);
  if (free_axis >= 0 && sizes.numel() > 0) sizes[free_axis] = x.numel() / sizes.numel();
  if (sizes.numel() != x.numel())
    refuse("reshape: cannot make {} into {}", to_string(x.shape()), to_string(shape));
  if (sizes == x.shape()) return x;
  const std::optional<Layout> view = reshaped(layout_of(x), sizes);
  return view ? view_of(ops::reshape, std::move(x), {}, *view) : reshape(clone(x), sizes);
}

Tensor flatten(Tensor x, int first_axis) {
  if (x.rank() == 0) return reshape(std::move(x), {1});
  const int first = checked_axis("flatten", first_axis, x.shape());
  Shape shape = x.shape();
  while (shape.rank() > first + 1) {
    shape[-2] *= shape[-1];
    shape.erase(shape.rank() - 1);
  }
  return reshape(std::move(x), shape);
}

Tensor permute(Tensor x, const Shape& order) {
  const Layout& layout = layout_of(x);
  Layout view = layout;
  std::vector<int64_t> inverse(x.rank(), -1);
  for (int i = 0; i < std::min(order.rank(), x.rank()); ++i) {
    const int axis = checked_axis("permute", order[i], x.shape());
    inverse[axis] = i;
    view.shape[i] = layout.shape[axis];
    view.strides[i] = layout.strides[axis];
  }
  if (order.rank() != x.rank() || std::ranges::count(inverse, -1) > 0) {
    refuse("permute: {} does not name each axis of shape {} once", to_string(order), to_string(x.shape()));
  }
  return view_of(ops::permute, std::move(x), PermuteAttrs{inverse}, view);
}

Tensor transpose(Tensor x, int axis0, int axis1) {
  Shape order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  std::swap(order[checked_axis("transpose", axis0, x.shape())],
            order[checked_axis("transpose", axis1, x.shape())]);
  return permute(std::move(x), order);
}

Tensor squeeze(Tensor x, int axis) {
  Shape shape = x.shape();
  const int position = checked_axis("squeeze", axis, shape);
  if (shape[position] != 1)
    refuse("squeeze: axis {} of shape {} does not have size 1", axis, to_string(shape));
  shape.erase(position);
  return reshape(std::move(x), shape);
}

Tensor unsqueeze(Tensor x, int axis) {
  Shape shape = x.shape();
  if (axis < -x.rank() - 1 || axis > x.rank()) {
    refuse("unsqueeze: axis {} is out of range for shape {}", axis, to_string(shape));
  }
  shape.insert(axis < 0 ? axis + x.rank() + 1 : axis, 1);
  return reshape(std::move(x), shape);
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  const Layout& layout = layout_of(x);
  if (layout.shape == shape) return x;
  check_shape("broadcast_to", shape);
  if (common_shape(layout.shape, shape) != shape) {
    refuse("broadcast_to: shape {} does not broadcast to {}", to_string(layout.shape), to_string(shape));
  }
  Layout view{layout.dtype, shape, shape, layout.offset};
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    view.strides[axis] =
        axis >= -layout.rank() && layout.shape[axis] == shape[axis] ? layout.strides[axis] : 0;
  }
  return view_of(ops::broadcast_to, std::move(x), {}, view);
}

Tensor slice(Tensor x, int axis, int64_t start, int64_t stop, int64_t step) {
  axis = checked_axis("slice", axis, x.shape());
  if (step < 1) refuse("slice: the step must be positive, not {}", step);
  const int64_t size = x.size(axis);
  const auto bounded = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  start = bounded(start);
  stop = std::max(start, bounded(stop));
  step = std::min(step, size + 1);
  const int64_t count = (stop - start + step - 1) / step;
  const Layout view = sliced(layout_of(x), axis, start, count, step);
  return view_of(ops::slice, std::move(x), SliceAttrs{axis, start, stop, step}, view);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis) {
  axis = checked_axis("split", axis, x.shape());
  std::vector<Layout> views;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.size(axis) - start) break;
    views.push_back(sliced(layout_of(x), axis, start, size, 1));
    start += size;
  }
  if (views.size() != sizes.size() || start != x.size(axis)) {
    refuse("split: the sizes do not add up to axis {} of shape {}", axis, to_string(x.shape()));
  }
  return apply_views(ops::split, x, AxisAttrs{axis}, views);
}

std::vector<Tensor> unbind(const Tensor& x, int axis) {
  axis = checked_axis("unbind", axis, x.shape());
  std::vector<Tensor> entries = split(x, std::vector<int64_t>(x.size(axis), 1), axis);
  for (Tensor& entry : entries) entry = squeeze(entry, axis);
  return entries;
}

}  // namespace tachy
