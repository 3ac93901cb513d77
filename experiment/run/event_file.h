#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <tachy/core/detail/file.h>
#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail {

/// The rows of metrics.csv as TensorBoard's scalars.
class EventFile {
 public:
  /// Makes the folder's event file hold `rows`, and no others. The first column is the step.
  EventFile(const std::filesystem::path& folder, const std::vector<std::string>& columns,
            const std::vector<Row>& rows);

  void append(const Row& row) const;

  /// Without those of other programs.
  static std::vector<std::filesystem::path> all_in(const std::filesystem::path& folder);

 private:
  double train_seconds(const Row& row) const;
  std::string record_of(const Row& row) const;

  std::filesystem::path path_;
  /// One for each column; empty for the step.
  std::vector<std::string> tags_;
  size_t clock_column_;
  /// An event's time is this plus its training time, so that TensorBoard's relative axis shows the latter.
  double start_ = 0;
  tachy::detail::Descriptor file_;
};

}  // namespace tachy::experiment::detail
