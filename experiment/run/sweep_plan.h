#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <tachy/experiment/sweep.h>

// The list of a sweep's runs: expanded from its seeds and grid, and stored as sweep.json.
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

/// Parses a list of seeds and ranges, such as "0-4" or "0,2,10-12".
std::vector<int64_t> parse_seeds(std::string_view text);

/// Lists a sweep's runs seed by seed, so that an interrupted sweep has results for every grid point.
SweepPlan plan_of(const Sweep& sweep, const Runner& runner);

/// `stored` with the runs of `more` appended; nullopt unless these are the same grid points with new seeds.
std::optional<SweepPlan> with_more_seeds(SweepPlan stored, const SweepPlan& more);

std::string plan_json(const SweepPlan& plan);
/// The inverse of plan_json(). Errors name `source`.
SweepPlan parse_plan(const std::string& text, const std::string& source);
/// Reads the sweep.json in `folder`, on this rank only.
SweepPlan read_plan(const std::filesystem::path& folder);

/// The Runner::kind of the sweep in `folder`, on all ranks; nullopt if it holds no sweep.
std::optional<std::string> sweep_kind(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
