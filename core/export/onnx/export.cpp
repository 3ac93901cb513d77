#include <algorithm>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/export/onnx/lowering.h>

namespace tachy {

using namespace detail;

namespace {

/// The given names or the default ones, which are added to `taken`. `role` is "input" or "output".
std::vector<std::string> checked_names(const std::vector<std::string>& given, size_t count,
                                       const std::string& role, std::set<std::string>& taken) {
  std::vector names = exported_names("export_onnx", given, count, role);
  for (const std::string& name : names) {
    if (name.empty() || name.find('\0') != std::string::npos || !is_utf8(name))
      refuse("export_onnx: each of {}_names must be UTF-8 text, and not empty", role);
    if (!taken.insert(name).second) refuse("export_onnx: the name '{}' is used twice", name);
  }
  return names;
}

}  // namespace

OnnxGraph OnnxFunction::model(const ExportOptions& options) const {
  for (const auto& [key, value] : options.metadata) {
    if (!is_utf8(key) || !is_utf8(value)) refuse("export_onnx: the metadata must be UTF-8 text");
  }
  std::set<std::string> taken;
  const size_t input_count = std::ranges::count(trace_.nodes, &trace_ops::input, &TraceNode::op);
  const std::vector input_names = checked_names(options.input_names, input_count, "input", taken);
  const std::vector output_names =
      checked_names(options.output_names, trace_.outputs.size(), "output", taken);

  OnnxGraph graph;
  graph.metadata = options.metadata;
  std::vector<OnnxValue> inputs;
  inputs.reserve(input_names.size());
  for (size_t i = 0; i < input_names.size(); ++i)
    inputs.push_back(graph.input(input_names[i], input_sizes(i), to_string(trace_.nodes[i].dtype)));
  const std::vector<OnnxValue> outputs = apply(graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    graph.output(output_names[i], outputs[i], output_sizes(i),
                 to_string(trace_.nodes[trace_.outputs[i]].dtype));
  return graph;
}

void export_onnx(const TensorFunction& function, const std::vector<Tensor>& example_inputs,
                 const std::filesystem::path& path, const ExportOptions& options) {
  OnnxFunction(function, example_inputs).model(options).save(path);
}

}  // namespace tachy
