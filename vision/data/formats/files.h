#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <tachy/core/detail/fail.h>

namespace tachy::vision::formats {

using tachy::detail::refuse;

/// The sorted entries of a folder, without hidden files and the folders that operating systems add.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);

/// Reads a file, and decompresses it if it is gzipped. It may stop once it has `enough` bytes.
std::string read_decompressed(const std::filesystem::path& path, size_t enough = std::string::npos);

/// Runs `parse` on the file's contents, and adds the path to its errors.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse, size_t enough = std::string::npos) {
  const std::string bytes = read_decompressed(path, enough);
  try {
    return parse(std::string_view(bytes));
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", path.string(), error.what());
  }
}

}  // namespace tachy::vision::formats
