#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <tachy/experiment/options.h>

// Finding runs, and reading what can be read of them.
namespace tachy::experiment::detail::report {

struct Point {
  double step;
  double seconds;
  double value;
};

/// The cells of a column that are not empty, by step.
struct Series {
  std::vector<Point> points;
  /// Some are left out: their row is damaged, or they are NaN or infinite.
  bool has_gaps = false;
  /// The last was NaN or infinite.
  bool ends_badly = false;
};

struct Seconds {
  double train = 0;
  double eval = 0;
  double other = 0;
  /// The part of `train` in the environment or waiting for data, if the run recorded that.
  std::optional<double> environment = {};

  double total() const { return train + eval + other; }
};

enum class Status : uint8_t { finished, unfinished, failed, unreadable };

struct Run {
  /// As the user would type it.
  std::filesystem::path folder;
  Status status = Status::unreadable;
  /// Its config, with `ranks` and `device` as it ran; empty if there is none to read.
  Settings options = {};
  /// As it ran; the config may say 0.
  std::string threads = {};
  std::optional<double> steps = {};
  std::optional<Seconds> seconds = {};
  /// The summary's evaluation, under the names of the columns.
  std::map<std::string, double> eval = {};
  /// All the columns but the step, and the series of those that a report may show.
  std::vector<std::string> columns = {};
  std::map<std::string, Series> series = {};
  /// Its summary is of format 2 or later, so an error.txt is tachy's only if it says so.
  bool marks_its_errors = false;
  /// It finished, and its metrics go to the end.
  bool is_whole = false;
  std::vector<std::string> problems = {};
};

const char* to_string(Status status);
/// The value of an option, or an empty text.
std::string option_of(const Settings& options, const std::string& name);
/// Whether it is called seed-N.
bool is_seed_folder(const std::filesystem::path& folder);

/// The runs in and below the folders, each once. It adds to `problems` for folders that give none.
std::vector<std::filesystem::path> find_runs(const std::vector<std::filesystem::path>& folders,
                                             std::vector<std::string>& problems);

/// Keeps the series of `metric`; or if that is empty, of the main score in evaluation and in training. What
/// it cannot read goes into the run's problems.
Run read_run(const std::filesystem::path& folder, const std::string& metric);

}  // namespace tachy::experiment::detail::report
