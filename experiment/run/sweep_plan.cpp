#include <nlohmann/json.hpp>

#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/sweep_plan.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using tachy::detail::display_path;
using tachy::detail::refuse;

std::vector<std::string> SweepPlan::folders() const {
  std::vector<std::string> names(runs.size());
  std::ranges::transform(runs, names.begin(), &Run::folder);
  return names;
}

std::string plan_json(const SweepPlan& plan) {
  Json runs = Json::array();
  for (const auto& [folder, settings] : plan.runs)
    runs.push_back({{"folder", folder}, {"options", to_metadata(settings)}});
  return Json{{kVersionKey, kFormatVersion},
              {"kind", plan.kind},
              {"changes", to_metadata(plan.changes)},
              {"runs", runs}}
             .dump(2) +
         '\n';
}

SweepPlan parse_plan(const std::string& text, const std::string& source) {
  tachy::detail::require_shallow(text, source);
  SweepPlan plan;
  try {
    const Json object = Json::parse(text);
    check_version(object.at(kVersionKey).dump(), source);
    const auto settings_of = [](const Metadata& texts) { return Settings(texts.begin(), texts.end()); };
    plan = {object.at("kind"), {}, settings_of(object.at("changes").get<Metadata>())};
    for (const Json& run : object.at("runs"))
      plan.runs.push_back({run.at("folder"), settings_of(run.at("options").get<Metadata>())});
    for (SweepPlan::Run& run : plan.runs) migrate(run.settings, object.at(kVersionKey));
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}); remove it, and resume each run by itself", source, error.what());
  }
  for (const SweepPlan::Run& run : plan.runs) {
    const fs::path within = run.folder;
    if (within.empty() || within.is_absolute() || std::ranges::count(within, "..") > 0)
      refuse("{} is damaged: '{}' is not a folder within the sweep's folder", source, run.folder);
  }
  return plan;
}

SweepPlan read_plan(const fs::path& folder) {
  return parse_plan(tachy::detail::read_file(folder / kSweepFile), display_path(folder / kSweepFile));
}

}  // namespace tachy::experiment::detail
