#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The lines of metrics.csv, as a run writes them and as a spreadsheet saves them.
namespace tachy::experiment::detail {

/// The columns before a trainer's own.
inline constexpr std::array kLeadingColumns{"step", "updates", "train_seconds"};

/// Nothing stands for an empty cell.
using Row = std::vector<std::optional<double>>;

/// Quoted if need be, and never a formula to a spreadsheet.
std::string csv_field(std::string text);

/// The names in a header line, as they were before csv_field().
std::vector<std::string> csv_names(std::string_view line);

/// Without a byte order mark, and with lines that end in a line feed.
std::string as_unix_text(std::string text);

/// The cells of a line, unquoted and trimmed. Each line may have its own separator, since a resumed run of
/// format 1 added commas to a spreadsheet's semicolons or tabs.
std::vector<std::string> csv_cells(std::string_view line);

/// Nothing if one of the `needed` cells is neither empty nor a number. Any other such, a note say, is empty.
std::optional<Row> csv_numbers(std::string_view line, const std::vector<size_t>& needed = {0});

}  // namespace tachy::experiment::detail
