#pragma once

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Has attention and its gradient write where a copy or a concatenation would put their outputs, which
/// removes those that join the heads and the gradients of a fused projection. Outputs are no longer dense
/// after it.
void place_attention(Graph& graph);

}  // namespace tachy::detail
