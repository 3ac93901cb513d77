#pragma once

#include <filesystem>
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

}  // namespace tachy::experiment::detail
