#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <tachy/core/detail/file.h>
#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail {

/// A TensorBoard event file, with the rows of metrics.csv as scalars.
class EventFile {
 public:
  /// Makes the folder's event file hold `rows`, and no others. The columns start with kLeadingColumns.
  EventFile(const std::filesystem::path& folder, const std::vector<std::string>& columns,
            const std::vector<Row>& rows);

  void append(const Row& row) const;

  /// The event files that tachy wrote in `folder`.
  static std::vector<std::filesystem::path> all_in(const std::filesystem::path& folder);

 private:
  std::string record_of(const Row& row) const;

  std::filesystem::path path_;
  /// The scalar tag of each column; empty for the step.
  std::vector<std::string> tags_;
  /// An event's time is this plus its training time, so that TensorBoard's relative axis shows the latter.
  double start_ = 0;
  tachy::detail::Descriptor file_;
};

/// The columns that a run may have, starting with kLeadingColumns.
struct Columns {
  std::vector<std::string> names;
  /// Those that are written only once a row has a value for them.
  std::set<std::string> optional = {};
};

/// Writes a run's rows to metrics.csv and to the event file. People edit metrics.csv, so each row first goes
/// to a hidden journal, from which the other two files can be rebuilt.
class MetricsFile {
 public:
  /// Existing rows of the run `run_id` are kept up to `last_step`.
  MetricsFile(std::filesystem::path folder, const Columns& columns, const std::string& run_id,
              int64_t last_step);

  /// `row` has a cell for each of `columns`. If the files lack one that is now due, they are written again.
  void append(const Columns& columns, const Row& row);
  /// If another program has changed metrics.csv, renames that copy and writes the file again.
  void restore_if_edited();

 private:
  /// The journal's contents below its heading; nullopt if it is missing or belongs to another run.
  std::optional<std::string> read_journal() const;
  void write_csv(const std::string& text);
  /// Makes all three files hold `text`, which has the header columns_.
  void write_all(const std::string& text);

  std::filesystem::path folder_;
  std::vector<std::string> columns_;
  std::string journal_heading_;
  tachy::detail::Descriptor journal_;
  tachy::detail::Descriptor csv_;
  size_t csv_bytes_ = 0;
  std::optional<EventFile> events_;
};

}  // namespace tachy::experiment::detail
