#pragma once

#include <span>
#include <vector>

#include "casters.h"

namespace tachy::python {

/// Nested tuples, lists, dicts and named tuples, without the tensors and arrays in them. It is the arguments
/// or the results of a compiled function, so refilling one that has been cleared allocates nothing.
class Tree {
 public:
  /// Makes the tensor for an array.
  using FromArray = Tensor (*)(nb::handle);

  /// Takes `value` apart, and appends its tensors to `tensors`.
  void flatten(nb::handle value, std::vector<Tensor>& tensors, FromArray from_array);
  /// Likewise for the pair (positional, keywords). `keywords` may be null.
  void flatten_call(nb::handle positional, nb::handle keywords, std::vector<Tensor>& tensors,
                    FromArray from_array);
  /// Builds the value around other tensors, which become weakly typed where the first ones were.
  nb::object unflatten(std::span<const Tensor> tensors) const;
  void clear();

  /// The kind and length of each node, depth first.
  const std::vector<size_t>& structure() const { return structure_; }
  /// The leaves that are not tensors, the keys of dicts, and the classes of named tuples.
  const std::vector<nb::object>& constants() const { return constants_; }
  /// The positions of the tensors that were arrays.
  const std::vector<size_t>& arrays() const { return arrays_; }

 private:
  struct Flattener;
  struct Builder;

  std::vector<size_t> structure_;
  std::vector<nb::object> constants_;
  std::vector<size_t> arrays_;
};

}  // namespace tachy::python
