#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <tachy/core/device.h>

// What tachy has learned about this machine's GPUs, in ~/.cache/tachy. A cache that cannot be written costs
// only time.
namespace tachy::detail {

/// Empty if the user has no place for a cache.
std::filesystem::path cache_path(const std::filesystem::path& name);
void append_line(const std::filesystem::path& file, const std::string& line);

/// A verdict says how the test called `subject` failed, and is empty if it passed. It holds for one card,
/// driver, set of libraries and build of tachy. The latest one counts.
std::optional<std::string> recall_verdict(Device gpu, const std::string& subject);
void remember_verdict(Device gpu, const std::string& subject, std::string verdict);
void forget_verdicts(Device gpu);

}  // namespace tachy::detail
