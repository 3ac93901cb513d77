#pragma once

#include <tachy/core/export/recording.h>

namespace tachy::detail {

/// Whether the name ends in .c or .h.
bool is_c_file(const std::filesystem::path& path);

struct CEntryPoint {
  /// It is named STEM_`verb`.
  std::string_view verb = "forward";
  /// Whether a macro STEM_NAME_SIZE, in capitals, gives the elements of each parameter.
  bool has_size_macros = false;
};

/// What export_c() writes to a file of that name.
std::unique_ptr<ExportedFile> c_source(const TensorFunction& function,
                                       const std::vector<Tensor>& example_inputs,
                                       const std::filesystem::path& path, const ExportOptions& options,
                                       const CEntryPoint& entry = {});

}  // namespace tachy::detail
