#pragma once

#include <tachy/core/export/onnx/graph.h>
#include <tachy/rl/policy.h>

// The inputs and the output of an exported policy. Where the graph's metadata describes Gymnasium's spaces,
// they convert values as python/tachy/_spaces.py does. They are ONNX nodes, and not traced, because a space
// may have an element type that tensors lack.
namespace tachy::rl::detail {

using tachy::detail::OnnxGraph;
using tachy::detail::OnnxValue;

/// Declares the inputs, and returns the float32 rows that the policy takes.
OnnxValue add_observation_inputs(OnnxGraph& g, const Policy& policy, const OnnxGraph::Size& batch);

/// Declares the output, for the float32 rows that the policy gives.
void add_action_output(OnnxGraph& g, const Policy& policy, const OnnxGraph::Size& batch, OnnxValue action);

}  // namespace tachy::rl::detail
