#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include <tachy/core/tensor.h>

// NumPy's indexing: x[2, 1:, None, ..., rows] is get_item(x, {2, Slice{1}, NewAxis{}, Ellipsis{}, rows}). An
// index that does not fit the tensor throws an IndexingError.
namespace tachy {

/// Python's start:stop:step.
struct Slice {
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  int64_t step = 1;
};

/// Python's None: a new axis of size 1.
struct NewAxis {};

/// Python's `...`: all the axes that no other index names.
struct Ellipsis {};

/// A tensor holds integers or is a bool mask. Negative integers count from the end.
using TensorIndex = std::variant<int64_t, Slice, NewAxis, Ellipsis, Tensor>;

/// x[indices]. It is a view, unless an index is a tensor or has a negative step. A mask throws inside
/// compile(), because the shape of the result depends on its values.
Tensor get_item(Tensor x, const std::vector<TensorIndex>& indices);

/// x[indices] = values, in place. The values are broadcast and converted, and of repeated indices the last
/// wins. Unlike assign() and put(), it passes gradients: later uses of `x` and its views depend on `values`.
/// Under a NoGrad, and for a parameter, it stores only the values. Inside compile() a mask must be the only
/// tensor among the indices, and `values` must be the same for all its entries.
void set_item(Tensor x, const std::vector<TensorIndex>& indices, const Operand& values);

/// A copy of `x` after set_item(). Gradients flow to `x` and to `values`.
Tensor index_put(const Tensor& x, const std::vector<TensorIndex>& indices, const Operand& values);

}  // namespace tachy
