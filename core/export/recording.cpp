#include <algorithm>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/export/recording.h>
#include <tachy/core/ops.h>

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

bool same_recording(const Graph& first, const Graph& second) {
  std::set<std::pair<int, int>> compared;
  const auto same_input = [&](const Value& a, const Value& b) {
    const std::shared_ptr<Storage>& left = first.buffers[a.buffer].storage;
    const std::shared_ptr<Storage>& right = second.buffers[b.buffer].storage;
    if (a.layout != b.layout || (left == nullptr) != (right == nullptr)) return false;
    if (left == right || !compared.emplace(a.buffer, b.buffer).second) return true;
    const auto bytes_of = [](const std::shared_ptr<Storage>& storage) {
      return HostBytes(make_tensor(storage, Layout::dense({storage->bytes}, DType::uint8)));
    };
    return bytes_of(left).view() == bytes_of(right).view();
  };
  return std::ranges::equal(first.code, second.code, [&](const Instruction& a, const Instruction& b) {
    return a.op == b.op && a.attrs == b.attrs && std::ranges::equal(a.inputs, b.inputs, same_input);
  });
}

}  // namespace

HostBytes::HostBytes(const Tensor& tensor) {
  const NoGrad no_history;
  dense_ = (tensor.is_contiguous() ? tensor : clone(tensor)).to(Device());
}

std::string_view HostBytes::view() const {
  return {static_cast<const char*>(address_of(dense_)), dense_.numel() * size_of(dense_.dtype())};
}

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

Graph record_examples(std::string_view exporter, const TensorFunction& function,
                      const std::vector<Tensor>& examples, const ExportTarget& target) {
  const std::vector shapes = map_to_vector(examples, [](const Tensor& x) { return x.shape(); });
  const auto record = [&] { return record_for_export(exporter, function, examples, shapes, target); };
  Graph graph = record();
  // A first call may fill a cache, which later ones read.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Graph before = std::exchange(graph, record());
    if (same_recording(before, graph)) return graph;
  }
  refuse(
      "{}: the function computes something else at each call, as it does if it counts its calls or draws "
      "from a "
      "generator that is not tachy's; pass what changes as an input",
      exporter);
}

std::vector<std::string> exported_names(std::string_view exporter, std::vector<std::string> given,
                                        size_t count, const std::string& role) {
  if (!given.empty() && given.size() != count)
    refuse("{}: {}_names has {} names, for {} {}s", exporter, role, given.size(), count, role);
  while (given.size() < count) given.push_back(count == 1 ? role : fmt::format("{}_{}", role, given.size()));
  return given;
}

}  // namespace tachy::detail
