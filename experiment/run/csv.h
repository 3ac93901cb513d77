#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The format of metrics.csv, as a run writes it and as a spreadsheet saves it again.
namespace tachy::experiment::detail {

/// The columns before a trainer's metrics.
inline constexpr std::array kLeadingColumns{"step", "updates", "train_seconds"};

/// The values of one line, with nullopt for an empty cell.
using Row = std::vector<std::optional<double>>;

/// Escapes control characters, other unprintable characters and invalid UTF-8, as \n or \x1b.
std::string printable(std::string_view text);
/// `text` as a cell: quoted if need be, and with an apostrophe in front if a spreadsheet would evaluate it.
std::string csv_field(std::string text);
/// The cells of a line, unquoted and trimmed.
std::vector<std::string> csv_cells(std::string_view line, char separator = ',');
/// The values of a comma-separated line; nullopt if a cell is neither empty nor a number.
std::optional<Row> csv_numbers(std::string_view line);

/// The form in which column names are compared: lower case, with underscores for spaces.
std::string folded_name(std::string name);

/// A parsed metrics.csv. The header is the first line that commas, semicolons or tabs split into names that
/// include step and train_seconds.
struct MetricsTable {
  struct Line {
    /// Counted from 1.
    int64_t number = 0;
    std::string text = {};
    Row values = {};
    /// The cells that are neither empty nor numbers, by column. Their values are nullopt.
    std::map<size_t, std::string> non_numbers = {};
  };

  explicit MetricsTable(std::string text);
  /// The index of the column with this name, or else with the same folded_name(), or else columns.size().
  size_t find(const std::string& name) const;

  /// Empty if there is no header.
  std::vector<std::string> columns;
  /// The lines below the header.
  std::vector<Line> lines;
  bool ends_in_newline = false;
};

}  // namespace tachy::experiment::detail
