#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <tachy/experiment/options.h>

// Finds run folders and reads them, tolerating missing and damaged files.
namespace tachy::experiment::detail::report {

struct Point {
  double step;
  double seconds;
  double value;
};

/// The values of one metric, ordered by step.
struct Series {
  std::vector<Point> points;
  /// Whether values were left out, because their row is damaged or they are NaN or infinite.
  bool has_gaps = false;
  /// Whether the last value was NaN or infinite.
  bool ends_non_finite = false;
};

/// A run's wall time in parts, in this order: the environment or data loading, updates, evaluation, the rest.
using Seconds = std::array<double, 4>;

inline double total(const Seconds& parts) { return parts[0] + parts[1] + parts[2] + parts[3]; }

enum class Status : uint8_t { finished, unfinished, failed, unreadable };

struct Run {
  /// Relative if the folder given to the report was.
  std::filesystem::path folder;
  Status status = Status::unreadable;
  /// The config, with the `ranks` and `device` that were actually used; empty if it cannot be read.
  Settings options = {};
  /// The number of threads actually used; the config may say 0.
  std::string threads = {};
  std::optional<double> steps = {};
  std::optional<Seconds> seconds = {};
  /// The summary's evaluation, under the names of the columns.
  std::map<std::string, double> eval = {};
  /// The names of all columns but the step, and the series of those that the report may show.
  std::vector<std::string> columns = {};
  std::map<std::string, Series> series = {};
  /// Whether the run finished and metrics.csv reaches its last step.
  bool is_whole = false;
  std::vector<std::string> problems = {};
};

const char* to_string(Status status);
/// The value of an option, or an empty string.
std::string option_of(const Settings& options, const std::string& name);

/// The runs in and below the folders, each once. Folders without a run are added to `problems`.
std::vector<std::filesystem::path> find_runs(const std::vector<std::filesystem::path>& folders,
                                             std::vector<std::string>& problems);

/// Reads a run with the series of `metric`, or by default those of the main evaluation and training scores.
/// Unreadable files are listed in Run::problems.
Run read_run(const std::filesystem::path& folder, const std::string& metric);

}  // namespace tachy::experiment::detail::report
