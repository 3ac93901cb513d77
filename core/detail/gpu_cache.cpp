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

/// Each line holds a subject, a tab and a verdict.
std::filesystem::path verdict_file(Device gpu) {
  return cache_path("gpu-tests/" + gpu_info(gpu).fingerprint);
}

std::mutex verdicts_mutex;

/// The verdicts on `gpu` that this process has read or written, by subject. Hold verdicts_mutex.
std::map<std::string, std::string>& known_verdicts(Device gpu) {
  static auto* const by_gpu = new std::map<std::pair<std::string, int>, std::map<std::string, std::string>>();
  return (*by_gpu)[{verdict_file(gpu), gpu.index}];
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

std::optional<std::string> recall_verdict(Device gpu, const std::string& subject) {
  const std::lock_guard lock(verdicts_mutex);
  auto& verdicts = known_verdicts(gpu);
  if (!verdicts.contains(subject)) {
    std::ifstream file(verdict_file(gpu));
    // A write that was cut short leaves a line without an end, or joins two.
    for (std::string line; std::getline(file, line) && !file.eof();) {
      if (!line.starts_with(subject + '\t') || std::ranges::count(line, '\t') != 1) continue;
      const std::string verdict = line.substr(subject.size() + 1);
      if (!verdict.empty()) verdicts[subject] = verdict == kPassed ? "" : verdict;
    }
  }
  const auto found = verdicts.find(subject);
  return found == verdicts.end() ? std::nullopt : std::optional(found->second);
}

void remember_verdict(Device gpu, const std::string& subject, std::string verdict) {
  std::ranges::replace_if(
      verdict, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  const std::lock_guard lock(verdicts_mutex);
  append_line(verdict_file(gpu), subject + '\t' + (verdict.empty() ? std::string(kPassed) : verdict));
  known_verdicts(gpu)[subject] = std::move(verdict);
}

void forget_verdicts(Device gpu) {
  const std::lock_guard lock(verdicts_mutex);
  std::error_code ignored;
  std::filesystem::remove(verdict_file(gpu), ignored);
  known_verdicts(gpu).clear();
}

}  // namespace tachy::detail
