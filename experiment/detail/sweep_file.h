#pragma once

#include <tachy/experiment/sweep.h>

namespace tachy::experiment::detail {

inline constexpr const char* kSweepFile = "sweep.json";

/// The contents of sweep.json.
struct SweepPlan {
  struct Run {
    std::string folder;
    Settings settings;
  };

  std::string kind;
  std::vector<Run> runs;
  /// What resumes have changed for good.
  Settings changes = {};
};

/// Its runs, seed by seed, so that a sweep cut short has some of every point.
SweepPlan plan_of(const Sweep& sweep, const Runner& runner);

std::string plan_json(const SweepPlan& plan);
/// On all ranks, from the first one's folder.
SweepPlan read_plan(const std::filesystem::path& folder);

/// Throws if the folder holds a sweep, unless `overwrite`: then it removes the files of that and of its runs.
void require_no_sweep(const std::filesystem::path& folder, bool overwrite);
/// Removes the files of a run of a sweep, and any folders that are then empty.
void remove_run(const std::filesystem::path& sweep, const std::string& run);

}  // namespace tachy::experiment::detail
