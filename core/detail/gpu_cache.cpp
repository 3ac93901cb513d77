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

/// What this process has read or written, by file and card, and by subject.
struct KnownVerdicts {
  static KnownVerdicts& instance() {
    static auto* const known = new KnownVerdicts();
    return *known;
  }
  std::map<std::string, std::string>& of(Device gpu) { return cards[{verdict_file(gpu), gpu.index}]; }

  std::mutex mutex;
  std::map<std::pair<std::string, int>, std::map<std::string, std::string>> cards;
};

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
  const std::lock_guard lock(KnownVerdicts::instance().mutex);
  auto& verdicts = KnownVerdicts::instance().of(gpu);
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
  const std::lock_guard lock(KnownVerdicts::instance().mutex);
  append_line(verdict_file(gpu), subject + '\t' + (verdict.empty() ? std::string(kPassed) : verdict));
  KnownVerdicts::instance().of(gpu)[subject] = std::move(verdict);
}

void forget_verdicts(Device gpu) {
  const std::lock_guard lock(KnownVerdicts::instance().mutex);
  std::error_code ignored;
  std::filesystem::remove(verdict_file(gpu), ignored);
  KnownVerdicts::instance().of(gpu).clear();
}

}  // namespace tachy::detail
