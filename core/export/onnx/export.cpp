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

void export_onnx(const TensorFunction& function, const std::vector<Tensor>& example_inputs,
                 const std::filesystem::path& path, const ExportOptions& options) {
  for (const auto& [key, value] : options.metadata) {
    if (!is_utf8(key) || !is_utf8(value)) refuse("export_onnx: the metadata must be UTF-8 text");
  }
  std::set<std::string> taken;
  const std::vector input_names = checked_names(options.input_names, example_inputs.size(), "input", taken);
  const OnnxFunction traced(function, example_inputs);
  const std::vector output_names =
      checked_names(options.output_names, traced.output_count(), "output", taken);

  OnnxGraph graph;
  graph.metadata = options.metadata;
  std::vector<OnnxValue> inputs;
  inputs.reserve(input_names.size());
  for (size_t i = 0; i < input_names.size(); ++i)
    inputs.push_back(
        graph.input(input_names[i], traced.input_sizes(i), to_string(example_inputs[i].dtype())));
  const std::vector<OnnxValue> outputs = traced.apply(graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    graph.output(output_names[i], outputs[i], traced.output_sizes(i), to_string(traced.output_type(i)));
  graph.save(path);
}

}  // namespace tachy
