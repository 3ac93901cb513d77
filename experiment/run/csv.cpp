#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <locale>
#include <sstream>

#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail {
namespace {

/// Whether a spreadsheet would take `text` for a formula, once any leading apostrophes are gone.
bool is_formula(std::string_view text) {
  const size_t start = text.find_first_not_of('\'');
  return start != std::string_view::npos && text.find_first_of("=+-@\t\r") == start;
}

/// Accepts a decimal point or a decimal comma.
std::optional<double> parse_cell(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const auto [stop, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  return error == std::errc() && stop == cell.data() + cell.size() ? std::optional(value) : std::nullopt;
}

MetricsTable::Line parse_line(int64_t number, std::string_view text, char separator) {
  const std::vector<std::string> cells = csv_cells(text, separator);
  const auto uses = [&](char mark) {
    return std::ranges::any_of(cells, [&](const std::string& cell) {
      return cell.find(mark) != std::string::npos && parse_cell(cell);
    });
  };
  // If a line has both marks, one of them separates thousands, and nothing says which.
  const char* ambiguous_marks = uses(',') && uses('.') ? ",." : "";
  MetricsTable::Line line{number, std::string(text)};
  for (const std::string& cell : cells) {
    line.values.push_back(cell.find_first_of(ambiguous_marks) == std::string::npos ? parse_cell(cell)
                                                                                   : std::nullopt);
    if (!line.values.back() && !cell.empty()) line.non_numbers[line.values.size() - 1] = cell;
  }
  return line;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  // Drop the quotes around it and the escapes of " and \, so that ordinary text is unchanged.
  std::string result;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    result += quoted[i];
  }
  return result;
}

std::string csv_field(std::string text) {
  if (is_formula(text)) text.insert(text.begin(), '\'');
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::vector<std::string> csv_cells(std::string_view line, char separator) {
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
    cell.erase(cell.find_last_not_of(" \t\r") + 1).erase(0, cell.find_first_not_of(" \t"));
  return cells;
}

std::optional<Row> csv_numbers(std::string_view line) {
  const MetricsTable::Line parsed = parse_line(0, line, ',');
  return parsed.non_numbers.empty() ? std::optional(parsed.values) : std::nullopt;
}

std::string folded_name(std::string name) {
  for (char& letter : name) letter = letter == ' ' ? '_' : std::tolower(letter, std::locale::classic());
  return name;
}

MetricsTable::MetricsTable(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  ends_in_newline = text.ends_with('\n');
  std::istringstream stream(std::move(text));
  char separator = 0;
  int64_t number = 1;
  for (std::string line; std::getline(stream, line); ++number) {
    if (separator != 0) {
      // A run appends comma-separated lines, whatever a spreadsheet has made of the lines above.
      lines.push_back(parse_line(number, line, line.find(separator) == std::string::npos ? ',' : separator));
      continue;
    }
    for (const char candidate : {',', ';', '\t'}) {
      columns = csv_cells(line, candidate);
      if (std::max(find("step"), find("train_seconds")) == columns.size()) continue;
      separator = candidate;
      break;
    }
  }
  if (separator == 0) columns.clear();
  // Users' own metrics may have capitals. These are kept unless the whole header has been restyled.
  const bool is_restyled = std::ranges::count(columns, "step") == 0;
  for (std::string& name : columns) {
    if (name.starts_with('\'') && is_formula(name)) name.erase(0, 1);
    if (is_restyled) name = folded_name(name);
  }
}

size_t MetricsTable::find(const std::string& name) const {
  const auto exact = std::ranges::find(columns, name);
  return (exact != columns.end() ? exact : std::ranges::find(columns, folded_name(name), folded_name)) -
         columns.begin();
}

}  // namespace tachy::experiment::detail
