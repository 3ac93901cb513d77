#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <tachy/experiment/options.h>

// The list of a sweep's runs, as it is stored in sweep.json.
namespace tachy::experiment::detail {

struct SweepPlan {
  struct Run {
    /// Relative to the sweep's folder.
    std::string folder;
    Settings settings;
  };

  std::vector<std::string> folders() const;

  /// The Runner::kind that trains the runs.
  std::string kind;
  std::vector<Run> runs;
  /// Options that a resume has changed for all runs, and that later resumes keep.
  Settings changes = {};
};

std::string plan_json(const SweepPlan& plan);
/// The inverse of plan_json(). Errors name `source`.
SweepPlan parse_plan(const std::string& text, const std::string& source);
/// Reads the sweep.json in `folder`, on this rank only.
SweepPlan read_plan(const std::filesystem::path& folder);

/// The Runner::kind of the sweep in `folder`, on all ranks; nullopt if it holds no sweep.
std::optional<std::string> sweep_kind(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
