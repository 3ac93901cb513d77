#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>

#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/gpu_cache.h>

namespace tachy::detail {
namespace {

constexpr std::string_view kPassed = "ok";

/// Each line holds a test's name, a tab and its result.
std::filesystem::path results_file(Device gpu) {
  return cache_path("gpu-tests/" + gpu_info(gpu).fingerprint);
}

std::mutex results_mutex;

/// The results for `gpu` that this process has read or written, by test. Hold results_mutex.
std::map<std::string, std::string>& known_results(Device gpu) {
  static auto* const by_gpu = new std::map<std::pair<std::string, int>, std::map<std::string, std::string>>();
  return (*by_gpu)[{results_file(gpu), gpu.index}];
}

}  // namespace

std::filesystem::path cache_path(const std::filesystem::path& name) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache != 0) return std::filesystem::path(cache) / "tachy" / name;
  return home != nullptr && *home != 0 ? std::filesystem::path(home) / ".cache" / "tachy" / name : "";
}

void append_line(const std::filesystem::path& file, const std::string& line) {
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  std::ofstream(file, std::ios::app) << line + '\n';
}

std::optional<std::string> cached_test_result(Device gpu, const std::string& test) {
  const std::lock_guard lock(results_mutex);
  auto& results = known_results(gpu);
  if (!results.contains(test)) {
    std::ifstream file(results_file(gpu));
    // An interrupted write leaves a line without a newline, or joins two lines. Both are skipped.
    for (std::string line; std::getline(file, line) && !file.eof();) {
      if (!line.starts_with(test + '\t') || std::ranges::count(line, '\t') != 1) continue;
      const std::string result = line.substr(test.size() + 1);
      if (!result.empty()) results[test] = result == kPassed ? "" : result;
    }
  }
  const auto found = results.find(test);
  return found == results.end() ? std::nullopt : std::optional(found->second);
}

void cache_test_result(Device gpu, const std::string& test, std::string result) {
  std::ranges::replace_if(
      result, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  const std::lock_guard lock(results_mutex);
  append_line(results_file(gpu), test + '\t' + (result.empty() ? std::string(kPassed) : result));
  known_results(gpu)[test] = std::move(result);
}

void clear_test_results(Device gpu) {
  const std::lock_guard lock(results_mutex);
  std::error_code ignored;
  std::filesystem::remove(results_file(gpu), ignored);
  known_results(gpu).clear();
}

std::string run_cached_test(Device gpu, const std::string& test, const std::function<std::string()>& run) {
  if (const auto cached = cached_test_result(gpu, test)) return *cached;
  std::string result = run();
  cache_test_result(gpu, test, result);
  return result;
}

}  // namespace tachy::detail
