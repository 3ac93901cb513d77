#pragma once

#include <tachy/core/compiler/graph.h>
#include <tachy/core/export.h>

namespace tachy::detail::c99 {

/// Records `function` for contiguous inputs with the examples' shapes, and optimises the graph. Everything
/// that it captured has become constants on the CPU, each cut down to the part that is read. Throws for a
/// function that C cannot express.
Graph record_graph(const TensorFunction& function, const std::vector<Tensor>& example_inputs);

}  // namespace tachy::detail::c99
