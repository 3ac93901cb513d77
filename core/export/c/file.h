#pragma once

#include <tachy/core/export/recording.h>

namespace tachy::detail {

/// Whether the name ends in .c or .h.
bool is_c_file(const std::filesystem::path& path);

/// What export_c() writes to a file of that name. The entry point is named STEM_`verb`.
std::unique_ptr<ExportedFile> c_source(const TensorFunction& function,
                                       const std::vector<Tensor>& example_inputs,
                                       const std::filesystem::path& path, const ExportOptions& options,
                                       std::string_view verb = "forward");

}  // namespace tachy::detail
