#include <algorithm>
#include <charconv>

#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail {
namespace {

char separator_of(std::string_view line) {
  bool is_quoted = false;
  for (const char letter : line) {
    is_quoted ^= letter == '"';
    if (!is_quoted && (letter == ';' || letter == '\t')) return letter;
  }
  return ',';
}

/// Whether a spreadsheet would take it for a formula, once any apostrophes before it are gone.
bool is_formula(std::string_view text) {
  const size_t start = text.find_first_not_of('\'');
  return start != std::string_view::npos && text.find_first_of("=+-@\t\r") == start;
}

}  // namespace

std::string csv_field(std::string text) {
  if (is_formula(text)) text.insert(text.begin(), '\'');
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::vector<std::string> csv_cells(std::string_view line) {
  const char separator = separator_of(line);
  std::vector<std::string> cells(1);
  bool is_quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      if (!is_quoted && i > 0 && line[i - 1] == '"') cells.back() += '"';
      is_quoted = !is_quoted;
    } else if (line[i] == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
    }
  }
  for (std::string& cell : cells)
    cell.erase(cell.find_last_not_of(" \r") + 1).erase(0, cell.find_first_not_of(' '));
  return cells;
}

std::vector<std::string> csv_names(std::string_view line) {
  std::vector<std::string> names = csv_cells(line);
  for (std::string& name : names) {
    if (name.starts_with('\'') && is_formula(name)) name.erase(0, 1);
  }
  return names;
}

std::string as_unix_text(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

std::optional<Row> csv_numbers(std::string_view line, const std::vector<size_t>& needed) {
  const bool has_decimal_commas = separator_of(line) != ',' && line.find(',') != std::string_view::npos;
  Row row;
  for (std::string& cell : csv_cells(line)) {
    // Beside decimal commas, 1.000 may be a thousand.
    const bool is_ambiguous = has_decimal_commas && cell.find('.') != std::string::npos;
    if (has_decimal_commas) std::ranges::replace(cell, ',', '.');
    double value = 0;
    const char* end = cell.data() + cell.size();
    const auto [stop, error] = std::from_chars(cell.data(), end, value);
    const bool is_number = error == std::errc() && stop == end && !is_ambiguous;
    if (!is_number && !cell.empty() && std::ranges::count(needed, row.size()) > 0) return std::nullopt;
    row.push_back(is_number ? std::optional(value) : std::nullopt);
  }
  return row;
}

}  // namespace tachy::experiment::detail
