#pragma once

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Throws, showing the first difference, unless two recordings of one function do the same.
void require_same_recording(const Graph& first, const Graph& again);

}  // namespace tachy::detail
