#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// What the command `tachy report` does.
namespace tachy::experiment {

namespace detail::report {
struct Comparison;
}

struct ReportOptions {
  /// A column of metrics.csv; by default the return or the accuracy.
  std::string metric = {};
  /// The value of the metric for which the time to target is measured; by default 90% of the way from the
  /// start to the best group's end.
  std::optional<double> target = {};
};

/// A comparison of runs, task by task, in groups that differ only in the seed.
class Report {
 public:
  /// Reads the runs in and below the folders. Throws if a folder does not exist, or no run can be read.
  explicit Report(const std::vector<std::filesystem::path>& folders, const ReportOptions& options = {});

  /// One line for each problem with a run: it failed, is unfinished, or has a missing or damaged file.
  std::vector<std::string> problems() const;
  /// The tables, as plain text for a terminal.
  std::string table() const;
  /// A self-contained HTML page, with the curves.
  std::string html() const;
  /// A CSV table with a row for each run.
  std::string csv() const;
  /// Writes html() and csv(); an empty path is skipped. Throws before writing if either is a run's file.
  void save(const std::filesystem::path& html_path, const std::filesystem::path& csv_path = {}) const;

 private:
  std::shared_ptr<const detail::report::Comparison> comparison_;
};

}  // namespace tachy::experiment
