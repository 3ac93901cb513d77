#pragma once

#include <optional>

#include <tachy/core/dtype.h>
#include <tachy/core/shape.h>

namespace tachy::detail {

/// Where the elements of a tensor lie in its storage. Strides and offset are in elements and never negative.
struct Layout {
  DType dtype = DType::float32;
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  /// The contiguous, row-major layout of a shape.
  static Layout dense(const Shape& shape, DType dtype);

  int rank() const { return shape.rank(); }
  int64_t numel() const { return shape.numel(); }
  size_t offset_bytes() const { return offset * size_of(dtype); }
  /// The bytes from the first element to the end of the last, gaps included.
  size_t extent_bytes() const;
  bool is_dense() const;
  /// Whether all elements are at one address, as in a broadcast scalar.
  bool is_scalar() const;
  /// Whether some element appears more than once.
  bool is_broadcast() const;

  bool operator==(const Layout&) const = default;
};

/// The same elements in the same order under another shape, if strides can express that.
std::optional<Layout> reshaped(const Layout& layout, const Shape& shape);

/// Whether two layouts of one shape have the same type and strides, ignoring axes of size 1.
bool same_places(const Layout& a, const Layout& b);

/// A shape collapsed to [outer, size, inner], where `size` is that of one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, int64_t axis);

  int64_t outer = 1;
  int64_t size;
  int64_t inner = 1;
};

/// The shape that `a` and `b` broadcast to, if there is one.
std::optional<Shape> common_shape(const Shape& a, const Shape& b);

/// `axis` counted from the front. Throws, naming `op`, unless it is an axis of `shape`.
int checked_axis(std::string_view op, int64_t axis, const Shape& shape);

/// Throws, naming `op`, if a size is negative or the number of bytes would overflow.
void check_shape(std::string_view op, const Shape& shape);

}  // namespace tachy::detail
