#include <tachy/core/detail/fail.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::OnnxGraph;
using tachy::detail::refuse;

namespace {

fs::path exported_file(const fs::path& path, std::string_view what, const fs::path& source) {
  fs::path file =
      side_file(path, what, source.empty() ? std::vector<fs::path>() : std::vector{source.parent_path()});
  if (std::error_code error; file.extension() == ".safetensors" || fs::equivalent(file, source, error))
    refuse("{} is the name of a model file; give {} another name", path.string(), what);
  return file;
}

}  // namespace

std::map<std::string, std::string> exported_metadata(const TensorFile& model) {
  if (const std::string name = first_not_finite(model.tensors); !name.empty())
    refuse("cannot export the model: '{}' holds NaN or infinity", name);
  std::map<std::string, std::string> metadata = model.metadata;
  std::erase_if(metadata, [](const auto& entry) { return is_mark(entry.first); });
  return metadata;
}

void save_c(const std::string& text, const fs::path& path, const fs::path& source) {
  write_side_file(exported_file(path, "the C file", source), text);
}

void save_onnx(const OnnxGraph& graph, const fs::path& path, const fs::path& source) {
  const fs::path file = exported_file(path, "the ONNX file", source);
  if (std::error_code error; !fs::is_other(file, error)) return graph.save(file);
  std::string bytes;  // for a pipe or a device
  graph.write([&](std::string_view piece) { bytes += piece; });
  write_side_file(file, bytes);
}

}  // namespace tachy::experiment::detail
