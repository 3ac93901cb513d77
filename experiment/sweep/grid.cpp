#include <cctype>
#include <set>
#include <sstream>

#include <tachy/core/detail/fail.h>
#include <tachy/experiment/sweep/grid.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

constexpr int64_t kMaxRuns = 100'000;
/// File systems allow 255 bytes in a name.
constexpr size_t kMaxFolderName = 200;

/// `value` as part of a folder's name, with only characters that need no quoting in a shell.
std::string name_part(std::string value) {
  for (char& letter : value) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.' && letter != '-' &&
        letter != '+')
      letter = letter == ',' ? 'x' : '_';
  }
  return value;
}

/// Every combination of the values in the grid, each with a folder name of its own.
std::vector<SweepPlan::Run> points_of(const Sweep& sweep) {
  std::vector<SweepPlan::Run> points{{"", sweep.settings}};
  int64_t count = std::max<int64_t>(std::ssize(sweep.seeds), 1);
  for (const auto& [name, values] : sweep.grid) {
    if (values.empty() || std::set(values.begin(), values.end()).size() < values.size())
      refuse("the grid must have values for {}, and none twice", name);
    count *= std::ssize(values);
    if (count > kMaxRuns) refuse("a sweep may have at most {} runs", kMaxRuns);
    for (const SweepPlan::Run& before : std::exchange(points, {})) {
      for (const OptionValue& value : values) {
        points.push_back(before);
        points.back().folder += fmt::format("{}{}={}", before.folder.empty() ? "" : ",", name_part(name),
                                            name_part(value.text()));
        points.back().settings[name] = value;
      }
    }
  }
  std::map<std::string, int> uses;
  for (SweepPlan::Run& point : points) {
    point.folder = point.folder.substr(0, kMaxFolderName);
    if (const int use = ++uses[point.folder]; use > 1) point.folder += fmt::format("@{}", use);
  }
  return points;
}

}  // namespace

std::vector<int64_t> parse_seeds(std::string_view text) {
  std::vector<int64_t> seeds;
  std::istringstream parts(std::string(text) + ',');
  for (std::string part; std::getline(parts, part, ',');) {
    std::istringstream words(part);
    int64_t first = -1;
    char dash = '-';
    bool is_read = static_cast<bool>(words >> first);
    int64_t last = first;
    if (words >> dash) is_read = static_cast<bool>(words >> last);
    if (!is_read || dash != '-' || words >> dash || first < 0 || last < first)
      refuse("seeds must look like 0-4 or 0,2,10-12, not '{}'", text);
    if (last - first >= kMaxRuns - std::ssize(seeds)) refuse("a sweep may have at most {} seeds", kMaxRuns);
    for (int64_t i = 0; i <= last - first; ++i) seeds.push_back(first + i);
  }
  return seeds;
}

SweepPlan plan_of(const Sweep& sweep, const Runner& runner) {
  if (sweep.grid.contains("seed")) refuse("give a sweep's seeds as its seeds, and not in its grid");
  if (std::set(sweep.seeds.begin(), sweep.seeds.end()).size() < sweep.seeds.size())
    refuse("the seeds must differ, but one is given twice");
  std::vector<SweepPlan::Run> points = points_of(sweep);
  const auto only_seed = option_or<int64_t>(sweep.settings, "seed", 0);
  for (SweepPlan::Run& point : points) {
    try {
      runner.check(point.settings);
    } catch (const InputError& error) {
      if (point.folder.empty()) throw;
      refuse("{} (at {})", error.what(), point.folder);
    }
  }
  SweepPlan plan{runner.kind, {}};
  for (const int64_t seed : sweep.seeds.empty() ? std::vector{only_seed} : sweep.seeds) {
    for (const SweepPlan::Run& point : points) {
      plan.runs.push_back({(fs::path(point.folder) / fmt::format("seed-{}", seed)).string(), point.settings});
      plan.runs.back().settings["seed"] = seed;
    }
  }
  return plan;
}

std::optional<SweepPlan> with_more_seeds(SweepPlan stored, const SweepPlan& more) {
  std::set<std::string> folders;
  std::set<Settings> points;
  for (SweepPlan::Run run : stored.runs) {
    folders.insert(run.folder);
    run.settings.erase("seed");
    points.insert(run.settings);
  }
  for (SweepPlan::Run run : more.runs) {
    stored.runs.push_back(run);
    run.settings.erase("seed");
    if (folders.contains(run.folder) || !points.contains(run.settings)) return std::nullopt;
  }
  return stored.kind == more.kind ? std::optional(stored) : std::nullopt;
}

}  // namespace tachy::experiment::detail
