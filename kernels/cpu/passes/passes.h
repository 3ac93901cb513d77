#pragma once

#include <vector>

#include <tachy/core/compiler/graph.h>
#include <tachy/core/detail/backend.h>

namespace tachy::detail {

/// Its name among the passes. It comes last, and is the program's to run.
inline constexpr const char* kLanesPass = "deal_to_lanes";

/// Deals the instructions of a graph on the CPU to two lanes, so that independent branches such as twin
/// critics run at the same time, and reorders them to match. It gives the lane of each; or if that would not
/// pay nothing, and leaves the graph alone.
std::vector<Lane> deal_to_lanes(Graph& graph);

}  // namespace tachy::detail
