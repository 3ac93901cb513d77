// A policy's greedy decision, traced between the conversions of its arrays.

#include <tachy/core/detail/map_to_vector.h>
#include <tachy/core/export/onnx/elementwise.h>
#include <tachy/core/export/onnx/lowering.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/rl/onnx.h>
#include <tachy/rl/policies/export.h>

namespace tachy::rl {
namespace {

using detail::SpacePart;
using tachy::detail::OnnxGraph;
using tachy::detail::OnnxValue;

// The conversions are ONNX nodes, and not traced, because a space may have an element type that tensors lack.

std::vector<OnnxGraph::Size> batch_shape(const SpacePart& part, const OnnxGraph::Size& batch) {
  std::vector sizes{batch};
  sizes.insert(sizes.end(), part.shape.begin(), part.shape.end());
  return sizes;
}

/// The type in which the traced function takes an input.
DType traced_type(const SpacePart& part) { return part.counts.empty() ? DType::float32 : DType::int64; }

/// Declares an input, and returns it as [batch, size].
OnnxValue add_part_input(OnnxGraph& g, const SpacePart& part, const OnnxGraph::Size& batch) {
  OnnxValue x = g.input(part.name, batch_shape(part, batch), part.dtype);
  if (part.shape.size() != 1) x = g.node("Reshape", {x, g.integers({-1, part.size()})});
  const std::string type(to_string(traced_type(part)));
  return part.dtype == type ? x : g.cast(x, type);
}

/// Declares an output, for values of [batch, size].
void add_part_output(OnnxGraph& g, const SpacePart& part, const OnnxGraph::Size& batch, OnnxValue x) {
  if (part.low.defined()) {
    const OnnxValue wide = g.cast(x, "float64");
    x = g.cast(x, to_string(part.low.dtype()));
    const auto keep_to = [&](const char* is_beyond, OnnxValue bound) {
      x = g.node("Where", {g.node(is_beyond, {wide, g.cast(bound, "float64")}), bound, x});
    };
    keep_to("GreaterOrEqual", g.constant(part.high));
    keep_to("LessOrEqual", g.constant(part.low));
  }
  std::vector<int64_t> shape{-1};
  shape.insert(shape.end(), part.shape.begin(), part.shape.end());
  if (part.shape.size() != 1) x = g.node("Reshape", {x, g.integers(shape)});
  g.output(part.name, part.dtype == "float32" ? x : g.cast(x, part.dtype), batch_shape(part, batch),
           part.dtype);
}

/// The same masks. One that allows no choice in some dimension makes the runtime report an index out of
/// bounds.
OnnxValue checked_masks(OnnxGraph& g, OnnxValue masks, const Space& actions) {
  std::vector<int64_t> edges{0};
  for (const int64_t count : actions.counts()) {
    if (count > 0) edges.push_back(edges.back() + count);
  }
  const OnnxValue padded = g.node("Pad", {g.cast(masks, "int64"), g.integers({0, 1, 0, 0})});
  const OnnxValue allowed = g.node("CumSum", {padded, g.scalar(1, DType::int64)});
  const auto allowed_before = [&](const OnnxGraph::Ints& columns) {
    return g.node("Gather", {allowed, g.integers(columns)}, {{"axis", 1}});
  };
  const OnnxValue is_blocked = g.node("Equal", {allowed_before({edges.begin(), edges.end() - 1}),
                                                allowed_before({edges.begin() + 1, edges.end()})});
  const OnnxValue nothing = g.cast(tachy::detail::onnx_zeros_unless(g, is_blocked), "float32");
  return g.node("Add", {masks, g.node("ReduceSum", {nothing, g.integers({1})})});
}

OnnxGraph graph_of(const Policy& policy, const std::map<std::string, std::string>& metadata) {
  const detail::ExportedPolicy exported(policy, metadata);
  const auto joined = [](std::vector<SpacePart> parts, const std::vector<SpacePart>& further) {
    parts.insert(parts.end(), further.begin(), further.end());
    return parts;
  };
  const std::vector inputs = joined(exported.observation, exported.further_inputs);
  const std::vector outputs = joined(exported.action, exported.further_outputs);
  const auto example = [](const SpacePart& part) { return zeros({1, part.size()}, traced_type(part)); };
  const tachy::detail::OnnxFunction traced(exported, tachy::detail::map_to_vector(inputs, example));

  OnnxGraph graph;
  graph.metadata = exported.metadata;
  std::vector<OnnxValue> values;
  values.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values.push_back(add_part_input(graph, inputs[i], traced.input_sizes(i).front()));
  if (policy.uses_masks()) {
    OnnxValue& masks = values[exported.observation.size()];
    masks = checked_masks(graph, masks, policy.action_space());
  }
  values = traced.apply(graph, values);
  for (size_t i = 0; i < outputs.size(); ++i)
    add_part_output(graph, outputs[i], traced.output_sizes(i).front(), values[i]);
  return graph;
}

}  // namespace

void export_onnx(const Policy& policy, const std::filesystem::path& path,
                 const std::map<std::string, std::string>& metadata) {
  experiment::detail::save_export(graph_of(policy, metadata), path);
}

void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path,
                 const Policy* loaded) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const auto stored = experiment::detail::read_model(file).metadata;
  experiment::detail::save_export(graph_of(loaded != nullptr ? *loaded : *load_policy(file), stored), path,
                                  file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::rl
