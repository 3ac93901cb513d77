#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <tachy/experiment/options.h>

// sweep.json, which lists the run folders within a sweep's folder.
namespace tachy::experiment::detail {

inline constexpr const char* kSweepFile = "sweep.json";

struct SweepPlan {
  struct Run {
    /// Relative to the sweep's folder.
    std::string folder;
    Settings settings;
  };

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

bool holds_sweep(const std::filesystem::path& folder);
void require_no_sweep(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
