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
  bool is_format_1 = false;
};

/// Adds them to a run's settings, with the values that they had then.
void add_options_that_format_1_lacked(Settings& settings);

/// From such as "0-4" or "0,2,10-12".
std::vector<int64_t> parse_seeds(std::string_view text);

/// Its runs, seed by seed, so that a sweep cut short has some of every point.
SweepPlan plan_of(const Sweep& sweep, const Runner& runner);

std::string plan_json(const SweepPlan& plan);
/// Those of `stored` and then those of `more`, if these are the same points with new seeds.
std::optional<SweepPlan> with_more_seeds(SweepPlan stored, const SweepPlan& more);

SweepPlan read_plan_alone(const std::filesystem::path& folder);
/// On all ranks, from the first one's folder.
SweepPlan read_plan(const std::filesystem::path& folder);

/// The Runner's kind if the folder holds a sweep, and else nothing.
std::optional<std::string> sweep_kind(const std::filesystem::path& folder);
void require_no_sweep(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
