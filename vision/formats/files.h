#pragma once

#include <filesystem>
#include <string>

#include <tachy/core/detail/fail.h>

namespace tachy::vision::formats {

using tachy::detail::refuse;

/// The contents, unpacked if they are gzipped.
std::string read_unpacked(const std::filesystem::path& path);

/// Runs `parse` on the contents, and names the file in its errors.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const std::string bytes = read_unpacked(path);
  try {
    return parse(std::string_view(bytes));
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", path.string(), error.what());
  }
}

}  // namespace tachy::vision::formats
