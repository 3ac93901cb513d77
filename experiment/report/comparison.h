#pragma once

#include <memory>
#include <span>

#include <tachy/experiment/report.h>
#include <tachy/experiment/report/runs.h>

// The contents of a report, independent of the output format.
namespace tachy::experiment::detail::report {

/// A mean and its 95% interval. For a single value, all three are equal.
struct Estimate {
  double mean;
  double low;
  double high;
};

/// The percentile bootstrap of the mean of `count` values. Every estimate uses the same seeded resamples.
class Bootstrap {
 public:
  static constexpr size_t kResamples = 2000;

  explicit Bootstrap(size_t count);
  Estimate operator()(std::span<const double> values) const;

 private:
  std::vector<uint32_t> indices_;
};

/// A run in its group.
struct Seed {
  const Run* run;
  /// The final score, if the run finished.
  std::optional<double> score = {};
  /// The run's curve, or null if it has no points; and the first point that meets the target.
  const Series* series = nullptr;
  std::optional<Point> reached = {};

  /// Whether the run has a curve, but one that stops early or has gaps. Such curves are drawn dashed.
  bool has_partial_curve() const { return series != nullptr && (!run->is_whole || series->has_gaps); }
};

/// Runs that differ only in the seed.
struct Group {
  std::string name = {};
  Settings options = {};
  std::vector<Seed> seeds = {};

  /// The mean final score, over the `scored` seeds that have one.
  std::optional<Estimate> score = {};
  size_t scored = 0;
  /// If no seed has a final score, the mean of the latest values of the unfinished seeds.
  std::optional<double> so_far = {};
  /// How many seeds met the target, and the medians over those.
  size_t reached = 0;
  double seconds_to_target = 0;
  double steps_to_target = 0;
  /// The mean time spent, over the finished seeds, or over all if none has finished.
  std::optional<Seconds> seconds = {};
};

/// An option, with each group's value; empty where a group has no such option.
struct Option {
  std::string name;
  std::vector<std::string> values;
  /// Whether the option is a training length or a resource, which a fair comparison holds equal.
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
  /// The options whose values differ between groups, conditions first.
  std::vector<Option> differences = {};
  /// The conditions that are the same for all groups, such as "threads 4".
  std::vector<std::string> shared = {};
};

struct Comparison {
  std::vector<Run> runs;
  /// The seeds of the tasks point into `runs`.
  std::vector<Task> tasks;
  /// One line for each problem, already passed through printable().
  std::vector<std::string> problems;
};

std::unique_ptr<Comparison> compare(const std::vector<std::filesystem::path>& folders,
                                    const ReportOptions& options);

/// Sorts runs into tasks and named groups, without computing any statistics.
std::vector<Task> group_runs(const std::vector<Run>& runs);
/// Fills in `differences` and `shared`.
void find_differences(Task& task);

}  // namespace tachy::experiment::detail::report
