#pragma once

#include <filesystem>

#include <tachy/core/export/recording.h>
#include <tachy/core/safetensors.h>

// What the exported files of policies and of classifiers have in common.
namespace tachy::experiment::detail {

/// The model's metadata, but for tachy's file-format keys. Throws if a weight is not finite.
std::map<std::string, std::string> exported_metadata(const TensorFile& model);

/// Replaces `path` atomically, and refuses to overwrite a model file or a run's file. `source` is the model
/// file that is exported, if any.
void save_export(const tachy::detail::ExportedFile& exported, const std::filesystem::path& path,
                 const std::filesystem::path& source = {});

}  // namespace tachy::experiment::detail
