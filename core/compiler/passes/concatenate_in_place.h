#pragma once

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Has the parts of a concatenation computed in their places in its result, so that nothing is copied.
/// Buffers then have several writers, which would keep other passes from fusing them. A part gets other
/// strides only if `takes_any_strides` accepts all its users.
void concatenate_in_place(Graph& graph, bool (*takes_any_strides)(const Instruction&));

}  // namespace tachy::detail
