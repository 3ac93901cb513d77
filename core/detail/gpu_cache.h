#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include <tachy/core/device.h>

// Cached self-test results and autotuned algorithms for this machine's GPUs, in ~/.cache/tachy. A cache that
// cannot be written costs only time.
namespace tachy::detail {

/// The path of a cache file; empty if neither XDG_CACHE_HOME nor HOME is set.
std::filesystem::path cache_path(const std::filesystem::path& name);
void append_line(const std::filesystem::path& file, const std::string& line);

/// A test's result is its failure message, and is empty if it passed. It holds for one GPU, driver, set of
/// libraries and build of tachy. A later result replaces an earlier one.
std::optional<std::string> cached_test_result(Device gpu, const std::string& test);
void cache_test_result(Device gpu, const std::string& test, std::string result);
void clear_test_results(Device gpu);

/// The cached result of `test`. If there is none, `run` gives it, and it is cached unless `run` throws.
std::string run_cached_test(Device gpu, const std::string& test, const std::function<std::string()>& run);

}  // namespace tachy::detail
