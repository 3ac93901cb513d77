#pragma once

#include <vector>

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// For each instruction of `optimised`, the ascending positions in `recorded` of the instructions that it
/// computes. They are found from the buffers, whose numbers no pass changes, so a pass need not keep track of
/// them.
std::vector<std::vector<size_t>> find_sources(Graph recorded, const Graph& optimised);

}  // namespace tachy::detail
