#pragma once

#include <algorithm>
#include <functional>
#include <vector>

// Arrays of doubles with plain loops: the reference for the ops. Nothing here uses the library.
namespace tachy::check {

using Index = std::vector<int64_t>;

struct Array {
  /// Sizes of 1, and missing leading axes, broadcast.
  double at(const Index& index) const {
    int64_t place = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      place = place * shape[axis] + (shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis]);
    }
    return values.at(place);
  }

  Index shape;
  std::vector<double> values;
};

inline Array build(const Index& shape, const std::function<double(Index)>& element) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  Array result{shape, {}};
  Index index(shape.size());
  for (int64_t i = 0; i < count; ++i) {
    result.values.push_back(element(index));
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
  return result;
}

/// The shape that all broadcast to.
inline Index common_shape(const std::vector<Array>& arrays) {
  Index shape;
  for (const Array& array : arrays) {
    if (array.shape.size() > shape.size()) shape.insert(shape.begin(), array.shape.size() - shape.size(), 1);
    std::transform(array.shape.rbegin(), array.shape.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t a, int64_t b) { return a == 1 ? b : a; });
  }
  return shape;
}

/// The elements of `x` that agree with `index` on all but the given axes.
inline std::vector<double> along(const Array& x, const Index& axes, Index index) {
  Index sizes;
  for (const int64_t axis : axes) sizes.push_back(x.shape[axis]);
  return build(sizes,
               [&](const Index& inner) {
                 for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = inner[i];
                 return x.at(index);
               })
      .values;
}

}  // namespace tachy::check
