#pragma once

#include <tachy/check/naive.h>
#include <tachy/core/tensor.h>

namespace tachy::check {

using Tensors = std::vector<Tensor>;

/// A random input: uniform from `low` to `high`, or if `choices` is set, an int64 index below it.
struct Input {
  Index shape;
  double low = -2;
  double high = 2;
  int64_t choices = 0;
};

/// One row of the table that every check of the ops runs over.
struct OpCase {
  std::string name;
  std::vector<Input> inputs;
  std::function<Tensor(const Tensors&)> op;
  std::function<Array(const std::vector<Array>&)> naive;
};

const std::vector<OpCase>& op_cases();
/// Rows without a naive reference, with the sizes and layouts at which a GPU's kernels take other paths.
std::vector<OpCase> large_op_cases();

}  // namespace tachy::check
