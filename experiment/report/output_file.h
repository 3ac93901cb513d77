#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

// Files that are made from runs, such as a report, at a place that the user names.
namespace tachy::experiment::detail {

/// Resolves the `given` path. Throws, with `what` as the description of the file, if it is a folder, has the
/// name of a run's own file, or is one of the files of `runs` under another name.
std::filesystem::path side_file(const std::filesystem::path& given, std::string_view what,
                                const std::vector<std::filesystem::path>& runs = {});

/// Writes to a path from side_file(): atomically for a file, and directly for a pipe or a device.
void write_side_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace tachy::experiment::detail
