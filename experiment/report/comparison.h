#pragma once

#include <memory>

#include <tachy/experiment/report.h>
#include <tachy/experiment/report/statistics.h>

// All that a report says, before it is laid out.
namespace tachy::experiment::detail::report {

/// A run in its group.
struct Seed {
  const Run* run;
  /// Only of a run that finished.
  std::optional<double> score = {};
  /// Its curve, if that has a point, and the first point that meets the target.
  const Series* series = nullptr;
  std::optional<Point> reached = {};
};

/// Runs that differ only in the seed.
struct Group {
  std::string name = {};
  Settings options = {};
  std::vector<Seed> seeds = {};

  /// Over the `scored` seeds that have one.
  std::optional<Estimate> score = {};
  size_t scored = 0;
  /// Without a score: the mean of the latest values of the unfinished seeds.
  std::optional<double> so_far = {};
  /// The medians over the `reached` seeds that met the target.
  size_t reached = 0;
  double seconds_to_target = 0;
  double steps_to_target = 0;
  /// The mean over the finished seeds, or without any over all.
  std::optional<Seconds> seconds = {};
};

/// An option, with each group's value; empty where a group has no such option.
struct Option {
  std::string name;
  std::vector<std::string> values;
  /// It is a budget or a resource, which a fair comparison holds equal.
  bool is_condition;
};

/// The groups whose scores can be compared.
struct Task {
  std::string name = {};
  bool is_vision = false;
  /// Best first.
  std::vector<Group> groups = {};
  /// The columns of the final score, and of the curves and the target; empty if no run has one.
  std::string score_metric = {};
  std::string curve_metric = {};
  bool lower_is_better = false;
  std::optional<double> target = {};
  bool target_is_given = false;
  /// The conditions come first.
  std::vector<Option> differences = {};
  /// The conditions that are the same for all.
  std::vector<Option> shared = {};
};

struct Comparison {
  std::vector<Run> runs;
  /// They point into `runs`.
  std::vector<Task> tasks;
  /// Printable lines.
  std::vector<std::string> problems;
};

std::unique_ptr<Comparison> compare(const std::vector<std::filesystem::path>& folders,
                                    const ReportOptions& options);

/// Tasks with their groups, named, and nothing else.
std::vector<Task> group_runs(const std::vector<Run>& runs);
/// Fills in `differences` and `shared`.
void find_differences(Task& task);

}  // namespace tachy::experiment::detail::report
