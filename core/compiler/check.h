#pragma once

#include <optional>
#include <string>

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Where two recordings of one function first differ, and what to do about it; nothing if they do the same.
std::optional<std::string> first_difference(const Graph& first, const Graph& again);

}  // namespace tachy::detail
