#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/detail/file.h>
#include <tachy/experiment/run/event_file.h>

namespace tachy::experiment::detail {

/// Writes a run's rows to metrics.csv and to the event file. People edit metrics.csv, so each row first goes
/// to a hidden journal, from which the other two are made again.
class MetricsFile {
 public:
  /// The first column is the step. The rows of the run `run_id` stay up to `last_step`.
  MetricsFile(std::filesystem::path folder, std::vector<std::string> columns, const std::string& run_id,
              int64_t last_step);

  void append(const Row& row);
  /// If another program has changed metrics.csv, keeps that copy aside and writes the file again.
  void restore_if_edited();

 private:
  /// The whole of the journal without its first line, if it is this run's.
  std::optional<std::string> read_journal() const;
  void write_csv(const std::string& text);

  std::filesystem::path folder_;
  std::string journal_heading_;
  tachy::detail::Descriptor journal_;
  tachy::detail::Descriptor csv_;
  size_t csv_bytes_ = 0;
  std::optional<EventFile> events_;
};

}  // namespace tachy::experiment::detail
