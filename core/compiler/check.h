#pragma once

#include <optional>
#include <string>

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Describes the first difference between two recordings of one function, with a remedy; nothing if they
/// match.
std::optional<std::string> first_difference(const Graph& first, const Graph& again);

}  // namespace tachy::detail
