#include <nlohmann/json.hpp>

#include <numeric>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/policies/onnx_spaces.h>

namespace tachy::rl::detail {
namespace {

using tachy::detail::refuse;

/// An array within an observation or an action: a Part of python/tachy/_spaces.py.
struct SpacePart {
  std::vector<OnnxGraph::Size> batch_shape() const {
    std::vector<OnnxGraph::Size> sizes{"batch"};
    sizes.insert(sizes.end(), shape.begin(), shape.end());
    return sizes;
  }

  std::string name = "observation";
  bool is_whole = true;
  std::vector<int64_t> shape = {};
  std::string dtype = "float32";
  std::vector<int64_t> counts = {};
  std::vector<int64_t> starts = {};
  /// The bounds, given only where float32 cannot represent them exactly.
  Tensor low = {};
  Tensor high = {};
};

/// The name of an input: its path of keys and indices, joined by dots, as in "arm.angle" and "observation.0".
std::string input_name(const nlohmann::json& path) {
  std::string name;
  for (const nlohmann::json& key : path) {
    if (name.empty() && !key.is_string()) name = "observation";
    name += (name.empty() ? "" : ".") + (key.is_string() ? key.get<std::string>() : key.dump());
  }
  return name.empty() ? "observation" : name;
}

/// Empty if the metadata has no such key.
std::vector<SpacePart> space_parts(const OnnxGraph::Metadata& metadata, const std::string& key) {
  std::vector<SpacePart> parts;
  if (!metadata.contains(key)) return parts;
  try {
    for (const nlohmann::json& fields : nlohmann::json::parse(metadata.at(key))) {
      SpacePart& part = parts.emplace_back();
      part.name = input_name(fields.at("path"));
      part.is_whole = fields.at("path").empty();
      fields.at("shape").get_to(part.shape);
      fields.at("dtype").get_to(part.dtype);
      fields.at("counts").get_to(part.counts);
      fields.at("starts").get_to(part.starts);
      if (part.starts.size() != part.counts.size()) refuse("cannot export to ONNX: its {} are damaged", key);
      const auto bound = [&](const char* name) {
        return part.dtype.starts_with("float") ? Tensor::from(fields.at(name).get<std::vector<double>>())
                                               : Tensor::from(fields.at(name).get<std::vector<int64_t>>());
      };
      if (!fields.contains("low")) continue;
      part.low = bound("low");
      part.high = bound("high");
    }
  } catch (const nlohmann::json::exception& error) {
    refuse("cannot export to ONNX: its {} are damaged: {}", key, error.what());
  }
  return parts;
}

}  // namespace

OnnxGraph::Value one_hot_rows(OnnxGraph& g, const OnnxGraph::Value& choices,
                              const std::vector<int64_t>& counts, const std::vector<int64_t>& starts) {
  std::vector<int64_t> columns;
  std::vector<int64_t> values;
  for (int64_t column = 0; column < std::ssize(counts); ++column) {
    for (int64_t i = 0; i < counts[column]; ++i) values.push_back(starts[column] + i);
    columns.resize(values.size(), column);
  }
  const OnnxGraph::Value spread =
      g.node("Gather", {g.cast(choices, "int64"), g.integers(columns)}, {{"axis", 1}});
  const OnnxGraph::Value hot = g.cast(g.node("Equal", {spread, g.integers(values)}), "float32");
  // ONNX has no assertion. The number of choices that matched nothing is a valid index only if it is 0.
  const OnnxGraph::Value missed = g.node(
      "Sub", {g.number(static_cast<float>(counts.size())), g.node("ReduceSum", {hot, g.integers({1})})});
  return g.node(
      "Mul", {hot, g.node("Gather", {g.constant("choices_in_range", ones({1})), g.cast(missed, "int64")})});
}

OnnxGraph::Value add_observation_inputs(OnnxGraph& g, const Policy& policy,
                                        const OnnxGraph::Metadata& metadata) {
  const std::vector<SpacePart> parts = space_parts(metadata, "observation_parts");
  if (parts.empty() ||
      (parts[0].is_whole && parts[0].shape.size() == 1 && parts[0].dtype.starts_with("float")))
    return g.input("observation", {"batch", policy.observation_size()});
  std::vector<OnnxGraph::Value> rows;
  rows.reserve(parts.size());
  for (const SpacePart& part : parts) rows.push_back(g.input(part.name, part.batch_shape(), part.dtype));
  for (size_t i = 0; i < parts.size(); ++i) {
    const SpacePart& part = parts[i];
    const int64_t size = std::reduce(part.shape.begin(), part.shape.end(), int64_t{1}, std::multiplies());
    const OnnxGraph::Value row = g.node("Reshape", {rows[i], g.integers({-1, size})});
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

void add_action_output(OnnxGraph& g, const Policy& policy, const OnnxGraph::Metadata& metadata,
                       OnnxGraph::Value action) {
  const std::vector<SpacePart> parts = space_parts(metadata, "action_parts");
  if (parts.empty()) {
    return policy.action_space().is_discrete()
               ? g.output("action", action, {"batch"}, "int64")
               : g.output("action", action, {"batch", policy.action_space().size()});
  }
  const SpacePart& part = parts.front();
  const bool is_real = part.dtype.starts_with("float");
  if (!part.counts.empty()) {
    action = g.node("Add", {action, g.integers(part.starts)});
  } else if (!is_real) {
    action = g.node("Round", {action});
  }
  if (part.low.defined()) {
    const OnnxGraph::Value wide = g.cast(action, "float64");
    action = g.cast(action, is_real ? "float64" : "int64");
    const auto keep_to = [&](const char* is_beyond, const OnnxGraph::Value& bound) {
      action = g.node("Where", {g.node(is_beyond, {wide, g.cast(bound, "float64")}), bound, action});
    };
    keep_to("GreaterOrEqual", g.constant("exact_action_high", part.high, DType::float64));
    keep_to("LessOrEqual", g.constant("exact_action_low", part.low, DType::float64));
  }
  std::vector<int64_t> shape{-1};
  shape.insert(shape.end(), part.shape.begin(), part.shape.end());
  g.output("action", g.cast(g.node("Reshape", {action, g.integers(shape)}), part.dtype), part.batch_shape(),
           part.dtype);
}

}  // namespace tachy::rl::detail
