#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/export/recording.h>

namespace tachy::detail {
namespace {

void check_exportable(std::string_view exporter, const Graph& graph, const Instruction& step) {
  if (step.has(kRandom))
    refuse(
        "{}: the function draws random numbers, as dropout does in training mode; call eval() on its "
        "modules, or pass the noise as an input",
        exporter);
  if (step.has(kCallsHost))
    refuse("{}: the host kernel '{}' cannot be written to a file; compute it with tensor ops", exporter,
           step.attrs.label(step.op->name));
  if (step.has(kCollective))
    refuse(
        "{}: the function communicates with other ranks, as batch norm does in training mode; call eval() on "
        "its modules, or export the part that runs on one rank",
        exporter);
  if (!step.in_place) return;
  for (const auto& [buffer, layout] : step.outputs) {
    if (graph.buffers[buffer].kind == Buffer::Kind::argument)
      refuse("{}: the function writes to an input, with shape {}; write to a clone() and return that",
             exporter, to_string(layout.shape));
    if (graph.buffers[buffer].kind == Buffer::Kind::captured)
      refuse(
          "{}: the function writes to a captured tensor of shape {}, as batch norm does in training mode; "
          "call eval() on its modules, or pass the state in and return the new one",
          exporter, to_string(layout.shape));
  }
}

}  // namespace

void ExportedFile::save(const std::filesystem::path& path) const {
  ReplacingFile file(path);
  write([&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

Graph record_for_export(std::string_view exporter, const TensorFunction& function,
                        const std::vector<Tensor>& examples, const std::vector<Shape>& shapes,
                        const ExportTarget& target) {
  forbid_in_compile("a function cannot be exported");
  Recorder recorder({}, &target);
  std::vector<Tensor> tracers;
  tracers.reserve(examples.size());
  for (size_t i = 0; i < examples.size(); ++i) {
    const Layout layout = Layout::dense(shapes[i], examples[i].dtype());
    tracers.push_back(recorder.argument(make_tensor(impl_of(examples[i]).storage, layout)));
  }
  Graph graph = recorder.finish(function(tracers), Recorder::Escapes::refused_on_use).graph;
  for (const Instruction& step : graph.code) check_exportable(exporter, graph, step);
  if (graph.results.empty()) refuse("{}: the function returns no tensor", exporter);
  return graph;
}

std::vector<std::string> exported_names(std::string_view exporter, std::vector<std::string> given,
                                        size_t count, const std::string& role) {
  if (!given.empty() && given.size() != count)
    refuse("{}: {}_names has {} names, for {} {}s", exporter, role, given.size(), count, role);
  while (given.size() < count) given.push_back(count == 1 ? role : fmt::format("{}_{}", role, given.size()));
  return given;
}

}  // namespace tachy::detail
