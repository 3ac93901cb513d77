#pragma once

#include <filesystem>
#include <string>

#include <tachy/core/detail/fail.h>

namespace tachy::vision::formats {

using tachy::detail::refuse;

/// The contents, unpacked if they are gzipped. It may stop once it has `enough` bytes.
std::string read_unpacked(const std::filesystem::path& path, size_t enough = std::string::npos);

/// Runs `parse` on the contents, and names the file in its errors.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse, size_t enough = std::string::npos) {
  const std::string bytes = read_unpacked(path, enough);
  try {
    return parse(std::string_view(bytes));
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", path.string(), error.what());
  }
}

}  // namespace tachy::vision::formats
