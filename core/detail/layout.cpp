#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/layout.h>
#include <tachy/core/error.h>

namespace tachy::detail {

Layout Layout::dense(const Shape& shape, DType dtype) {
  Layout layout{dtype, shape, shape};
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return layout;
}

size_t Layout::extent_bytes() const {
  if (numel() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1) * size_of(dtype);
}

bool Layout::is_dense() const {
  if (numel() == 0) return true;
  int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

bool Layout::is_scalar() const { return extent_bytes() == size_of(dtype); }

bool Layout::is_broadcast() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

std::optional<Layout> reshaped(const Layout& layout, const Shape& shape) {
  Layout result = Layout::dense(shape, layout.dtype);
  result.offset = layout.offset;
  if (layout.is_dense()) return result;

  // From the back, merge old axes that are contiguous with each other, and divide them among the new axes.
  int source = layout.rank() - 1;
  int64_t left = 1;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      const int64_t size = layout.shape[source];
      const int64_t step = layout.strides[source--];
      if (size == 1) continue;
      if (left == 1) stride = step;
      if (step != stride * left) return std::nullopt;
      left *= size;
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

bool same_places(const Layout& a, const Layout& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.dtype == b.dtype;
}

AroundAxis::AroundAxis(const Shape& shape, int64_t axis) : size(shape[static_cast<int>(axis)]) {
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != axis) (i < axis ? outer : inner) *= shape[i];
  }
}

std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) return std::nullopt;
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

int checked_axis(std::string_view op, int64_t axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    refuse("{}: axis {} is out of range for shape {}", op, axis, to_string(shape));
  }
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

void check_shape(std::string_view op, const Shape& shape) {
  double elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) refuse("{}: shape {} has a negative size", op, to_string(shape));
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (elements > 0x1p56)
    throw OutOfMemoryError(
        fmt::format("{}: not enough memory for a tensor of shape {}", op, to_string(shape)));
}

}  // namespace tachy::detail
