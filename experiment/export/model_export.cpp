#include <tachy/core/detail/fail.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::refuse;

std::map<std::string, std::string> exported_metadata(const TensorFile& model) {
  if (const std::string name = first_not_finite(model.tensors); !name.empty())
    refuse("cannot export the model: '{}' holds NaN or infinity", name);
  std::map<std::string, std::string> metadata = model.metadata;
  std::erase_if(metadata, [](const auto& entry) { return is_mark(entry.first); });
  return metadata;
}

void save_export(const tachy::detail::ExportedFile& exported, const fs::path& path, const fs::path& source) {
  const fs::path file =
      side_file(path, "the exported file",
                source.empty() ? std::vector<fs::path>() : std::vector{source.parent_path()});
  std::error_code error;
  if (file.extension() == ".safetensors" || fs::equivalent(file, source, error))
    refuse("{} is the name of a model file; give the exported file another name", path.string());
  if (!fs::is_other(file, error)) return exported.save(file);
  std::string bytes;  // for a pipe or a device
  exported.write([&](std::string_view piece) { bytes += piece; });
  write_side_file(file, bytes);
}

}  // namespace tachy::experiment::detail
