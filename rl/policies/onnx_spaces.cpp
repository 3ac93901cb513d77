#include <numeric>

#include <tachy/core/export/onnx/elementwise.h>
#include <tachy/rl/policies/export.h>
#include <tachy/rl/policies/onnx_spaces.h>

namespace tachy::rl::detail {
namespace {

std::vector<OnnxGraph::Size> batch_shape(const SpacePart& part, const OnnxGraph::Size& batch) {
  std::vector sizes{batch};
  sizes.insert(sizes.end(), part.shape.begin(), part.shape.end());
  return sizes;
}

/// For rows that hold one choice for each of `counts`, numbered from `starts`: the one-hot vectors, side by
/// side. A choice out of range makes the runtime report an index out of bounds.
OnnxValue one_hot_rows(OnnxGraph& g, OnnxValue choices, const std::vector<int64_t>& counts,
                       const std::vector<int64_t>& starts) {
  std::vector<int64_t> columns;
  std::vector<int64_t> values;
  for (int64_t column = 0; column < std::ssize(counts); ++column) {
    for (int64_t i = 0; i < counts[column]; ++i) values.push_back(starts[column] + i);
    columns.resize(values.size(), column);
  }
  const OnnxValue spread = g.node("Gather", {g.cast(choices, "int64"), g.integers(columns)}, {{"axis", 1}});
  const OnnxValue hot = g.cast(g.node("Equal", {spread, g.integers(values)}), "float32");
  const OnnxValue misses =
      g.node("Less", {g.node("ReduceSum", {hot, g.integers({1})}), g.scalar(counts.size(), DType::float32)});
  return g.node("Add", {hot, g.cast(tachy::detail::onnx_zeros_unless(g, misses), "float32")});
}

}  // namespace

OnnxValue add_observation_inputs(OnnxGraph& g, const Policy& policy, const OnnxGraph::Size& batch) {
  const std::vector<SpacePart> parts = space_parts(g.metadata, "observation_parts");
  if (parts.empty() ||
      (parts[0].is_whole && parts[0].shape.size() == 1 && parts[0].dtype.starts_with("float")))
    return g.input("observation", {batch, policy.observation_size()});
  std::vector<OnnxValue> rows;
  rows.reserve(parts.size());
  for (const SpacePart& part : parts)
    rows.push_back(g.input(part.name, batch_shape(part, batch), part.dtype));
  for (size_t i = 0; i < parts.size(); ++i) {
    const SpacePart& part = parts[i];
    const int64_t size = std::reduce(part.shape.begin(), part.shape.end(), int64_t{1}, std::multiplies());
    const OnnxValue row = g.node("Reshape", {rows[i], g.integers({-1, size})});
    if (part.counts.empty()) {
      rows[i] = g.cast(row, "float32");
    } else if (part.is_whole && part.shape.empty()) {  // the network makes it one-hot
      rows[i] = g.cast(g.node("Sub", {g.cast(row, "int64"), g.integers(part.starts)}), "float32");
    } else {
      rows[i] = one_hot_rows(g, row, part.counts, part.starts);
    }
  }
  return g.node("Concat", rows, {{"axis", 1}});
}

void add_action_output(OnnxGraph& g, const Policy& policy, const OnnxGraph::Size& batch, OnnxValue action) {
  const bool is_discrete = policy.action_space().is_discrete();
  if (is_discrete) action = g.cast(g.node("Reshape", {action, g.integers({-1})}), "int64");
  const std::vector<SpacePart> parts = space_parts(g.metadata, "action_parts");
  if (parts.empty()) {
    return is_discrete ? g.output("action", action, {batch}, "int64")
                       : g.output("action", action, {batch, policy.action_space().size()});
  }
  const SpacePart& part = parts.front();
  const bool is_real = part.dtype.starts_with("float");
  if (!part.counts.empty()) {
    action = g.node("Add", {action, g.integers(part.starts)});
  } else if (!is_real) {
    action = g.node("Round", {action});
  }
  if (part.low.defined()) {
    const OnnxValue wide = g.cast(action, "float64");
    action = g.cast(action, is_real ? "float64" : "int64");
    const auto keep_to = [&](const char* is_beyond, OnnxValue bound) {
      action = g.node("Where", {g.node(is_beyond, {wide, g.cast(bound, "float64")}), bound, action});
    };
    keep_to("GreaterOrEqual", g.constant(part.high));
    keep_to("LessOrEqual", g.constant(part.low));
  }
  std::vector<int64_t> shape{-1};
  shape.insert(shape.end(), part.shape.begin(), part.shape.end());
  g.output("action", g.cast(g.node("Reshape", {action, g.integers(shape)}), part.dtype),
           batch_shape(part, batch), part.dtype);
}

}  // namespace tachy::rl::detail
