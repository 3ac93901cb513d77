#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/sweep/sweep_file.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using tachy::detail::refuse;

namespace {

constexpr double kMostRuns = 100'000;
/// File systems allow 255 bytes.
constexpr size_t kLongestName = 200;

/// As part of a folder's name, which no shell needs quoted.
std::string plain(std::string value) {
  for (char& letter : value) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.' && letter != '-' &&
        letter != '+')
      letter = letter == ',' ? 'x' : '_';
  }
  return value;
}

std::vector<SweepPlan::Run> points_of(const Sweep& sweep) {
  std::vector<SweepPlan::Run> points{{"", sweep.settings}};
  auto count = static_cast<double>(std::max<size_t>(sweep.seeds.size(), 1));
  for (const auto& [name, values] : sweep.grid) {
    if (values.empty() || std::set(values.begin(), values.end()).size() < values.size())
      refuse("the grid must have values for {}, and none twice", name);
    count *= static_cast<double>(values.size());
    if (count > kMostRuns) refuse("a sweep may have at most {} runs", kMostRuns);
    for (const SweepPlan::Run& before : std::exchange(points, {})) {
      for (const std::string& value : values) {
        points.push_back(before);
        points.back().folder +=
            fmt::format("{}{}={}", before.folder.empty() ? "" : ",", plain(name), plain(value));
        points.back().settings[name] = value;
      }
    }
  }
  std::map<std::string, int> uses;
  for (SweepPlan::Run& point : points) {
    point.folder = point.folder.substr(0, kLongestName);
    if (const int use = ++uses[point.folder]; use > 1) point.folder += fmt::format("@{}", use);
  }
  return points;
}

SweepPlan parse_plan(const std::string& text, const fs::path& path) {
  tachy::detail::require_shallow(text, path.string());
  SweepPlan plan;
  try {
    const Json object = Json::parse(text);
    check_version(object.at(kVersionKey).dump(), path.string());
    plan = {object.at("kind"), {}, object.at("changes"), object.at(kVersionKey) == 1};
    for (const Json& run : object.at("runs")) plan.runs.push_back({run.at("folder"), run.at("options")});
    for (SweepPlan::Run& run : plan.runs) {
      if (object.at(kVersionKey) == 1) add_options_that_format_1_lacked(run.settings);
    }
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}); remove it, and resume each run by itself", path.string(), error.what());
  }
  for (const SweepPlan::Run& run : plan.runs) {
    const fs::path within = run.folder;
    if (within.empty() || within.is_absolute() || std::ranges::count(within, "..") > 0)
      refuse("{} is damaged: '{}' is no folder within the sweep's", path.string(), run.folder);
  }
  return plan;
}

}  // namespace

SweepPlan plan_of(const Sweep& sweep, const Runner& runner) {
  if (sweep.grid.contains("seed")) refuse("give a sweep's seeds as its seeds, and not in its grid");
  if (std::set(sweep.seeds.begin(), sweep.seeds.end()).size() < sweep.seeds.size())
    refuse("the seeds must differ, but one is given twice");
  std::vector<SweepPlan::Run> points = points_of(sweep);
  RunOptions common;
  OptionSet set;
  common.declare(set);
  if (sweep.settings.contains("seed")) set.set({{"seed", sweep.settings.at("seed")}});
  for (SweepPlan::Run& point : points) {
    try {
      runner.check(point.settings);
    } catch (const InputError& error) {
      if (point.folder.empty()) throw;
      refuse("{} (at {})", error.what(), point.folder);
    }
  }
  SweepPlan plan{runner.kind, {}};
  for (const int64_t seed : sweep.seeds.empty() ? std::vector{common.seed} : sweep.seeds) {
    for (const SweepPlan::Run& point : points) {
      plan.runs.push_back({(fs::path(point.folder) / fmt::format("seed-{}", seed)).string(), point.settings});
      plan.runs.back().settings["seed"] = std::to_string(seed);
    }
  }
  return plan;
}

std::string plan_json(const SweepPlan& plan) {
  Json runs = Json::array();
  for (const auto& [folder, settings] : plan.runs)
    runs.push_back({{"folder", folder}, {"options", settings}});
  return Json{{kVersionKey, kFormatVersion}, {"kind", plan.kind}, {"changes", plan.changes}, {"runs", runs}}
             .dump(2) +
         '\n';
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

SweepPlan read_plan_alone(const fs::path& folder) {
  return parse_plan(tachy::detail::read_file(folder / kSweepFile), folder / kSweepFile);
}

SweepPlan read_plan(const fs::path& folder) {
  std::string text;
  tachy::detail::on_first_rank([&] { text = tachy::detail::read_file(folder / kSweepFile); });
  return parse_plan(tachy::detail::text_of_first_rank(text), folder / kSweepFile);
}

void require_no_sweep(const fs::path& folder) {
  if (!fs::exists(folder / kSweepFile)) return;
  refuse(
      "{} already holds a sweep; resume it, give its options with only new seeds, choose another {}, or pass "
      "{} to replace it",
      folder.string(), tachy::detail::option_name("out"), tachy::detail::option_name("overwrite", "true"));
}

}  // namespace tachy::experiment::detail
