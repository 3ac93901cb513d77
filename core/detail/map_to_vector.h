#pragma once

#include <functional>
#include <vector>

namespace tachy::detail {

/// The result of `function` for each element of `range`, in order.
template <class Range, class Function>
auto map_to_vector(const Range& range, const Function& function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(range)))>> results;
  results.reserve(std::size(range));
  for (const auto& element : range) results.push_back(std::invoke(function, element));
  return results;
}

}  // namespace tachy::detail
