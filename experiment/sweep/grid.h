#pragma once

#include <tachy/experiment/run/sweep_plan.h>
#include <tachy/experiment/sweep.h>

// Expands a sweep's seeds and grid into its runs.
namespace tachy::experiment::detail {

/// Parses a list of seeds and ranges, such as "0-4" or "0,2,10-12".
std::vector<int64_t> parse_seeds(std::string_view text);

/// Lists a sweep's runs seed by seed, so that an interrupted sweep has results for every grid point.
SweepPlan plan_of(const Sweep& sweep, const Runner& runner);

/// `stored` with the runs of `more` appended; nullopt unless these are the same grid points with new seeds.
std::optional<SweepPlan> with_more_seeds(SweepPlan stored, const SweepPlan& more);

}  // namespace tachy::experiment::detail
