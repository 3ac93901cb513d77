#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <tachy/core/device.h>

// Cached self-test results and tuning choices for this machine's GPUs, in ~/.cache/tachy. A cache that cannot
// be written costs only time.
namespace tachy::detail {

/// The path of a cache file; empty if neither XDG_CACHE_HOME nor HOME is set.
std::filesystem::path cache_path(const std::filesystem::path& name);
void append_line(const std::filesystem::path& file, const std::string& line);

/// A verdict says how the test called `subject` failed, and is empty if it passed. It is valid for one GPU,
/// driver, set of libraries and build of tachy. A later verdict replaces an earlier one.
std::optional<std::string> recall_verdict(Device gpu, const std::string& subject);
void remember_verdict(Device gpu, const std::string& subject, std::string verdict);
void forget_verdicts(Device gpu);

}  // namespace tachy::detail
