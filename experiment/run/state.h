#pragma once

#include <string>

#include <tachy/core/detail/fail.h>
#include <tachy/core/tensor.h>

// Scalars and checked look-ups, for saving and loading a trainer's state.
namespace tachy::experiment::detail {

inline Tensor integer_tensor(int64_t value) { return Tensor::from(std::span(&value, 1), Shape()); }

inline const Tensor& tensor_in(const NamedTensors& state, const std::string& name) {
  const auto found = state.find(name);
  if (found == state.end()) tachy::detail::refuse("the tensor '{}' is missing", name);
  return found->second;
}

inline int64_t count_in(const NamedTensors& state, const std::string& name) {
  const auto count = tensor_in(state, name).item<int64_t>();
  if (count < 0) tachy::detail::refuse("the count '{}' is negative", name);
  return count;
}

}  // namespace tachy::experiment::detail
