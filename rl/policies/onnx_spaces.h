#pragma once

#include <tachy/experiment/export/onnx_graph.h>
#include <tachy/rl/policy.h>

// The inputs and the output of an exported policy. Where the metadata describes Gymnasium's spaces, they
// convert values as python/tachy/_spaces.py does.
namespace tachy::rl::detail {

using experiment::detail::OnnxGraph;

/// Declares the inputs, and returns the float32 rows that the policy takes.
OnnxGraph::Value add_observation_inputs(OnnxGraph& g, const Policy& policy,
                                        const OnnxGraph::Metadata& metadata);

/// Declares the output. `action` is int64 [batch] for discrete actions, and else float32 [batch, size].
void add_action_output(OnnxGraph& g, const Policy& policy, const OnnxGraph::Metadata& metadata,
                       OnnxGraph::Value action);

/// For rows that hold one choice for each of `counts`, numbered from `starts`: the one-hot vectors, side by
/// side. A choice out of range makes the runtime report an index out of bounds.
OnnxGraph::Value one_hot_rows(OnnxGraph& g, const OnnxGraph::Value& choices,
                              const std::vector<int64_t>& counts, const std::vector<int64_t>& starts);

}  // namespace tachy::rl::detail
