#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include <tachy/experiment/run/metrics_file.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::Descriptor;
using tachy::detail::read_file;
using tachy::detail::write_fully;

namespace {

constexpr std::string_view kLettersOfRows = "0123456789.,+-eNanif\n";

std::string line_of(const Row& row) {
  std::string line;
  for (const std::optional<double>& value : row) {
    if (value && std::isnan(*value)) {
      line += "NaN";
    } else if (value) {
      line += *value == std::floor(*value) ? fmt::format("{}", *value) : fmt::format("{:.7g}", *value);
    }
    line += ',';
  }
  line.back() = '\n';
  return line;
}

/// The lines of `text` up to `last_step`, in order and under `columns`. A spreadsheet may have saved it.
std::map<double, std::string> lines_up_to(std::string text, const std::vector<std::string>& columns,
                                          int64_t last_step) {
  std::istringstream lines(as_unix_text(std::move(text)));
  std::vector<std::string> header;
  std::map<double, std::string> kept;
  for (std::string line; std::getline(lines, line);) {
    if (std::ranges::count(header, columns.front()) == 0) {
      header = csv_names(line);
      continue;
    }
    const Row cells = csv_numbers(line, {}).value_or(Row());
    Row row;
    for (const std::string& column : columns) {
      const auto place = static_cast<size_t>(std::ranges::find(header, column) - header.begin());
      row.push_back(place < std::min(cells.size(), header.size()) ? cells[place] : std::nullopt);
    }
    // A row that a kill cut short within its first cell would seem to be of an earlier step.
    if (cells.size() < 2 || !(row.front() > 0 && row.front() <= last_step)) continue;
    const bool is_as_written = header == columns && cells.size() == columns.size() &&
                               line.find_first_not_of(kLettersOfRows) == std::string::npos;
    kept.emplace(*row.front(), is_as_written ? line + '\n' : line_of(row));
  }
  return kept;
}

Descriptor written_for_appending(const fs::path& path, const std::string& text) {
  tachy::detail::replace_file(path, text);
  Descriptor file(path, O_WRONLY | O_APPEND);
  if (!file) tachy::detail::fail_to_write(path);
  return file;
}

}  // namespace

MetricsFile::MetricsFile(fs::path folder, std::vector<std::string> columns, const std::string& run_id,
                         int64_t last_step)
    : folder_(std::move(folder)), journal_heading_(fmt::format("the rows of run {}\n", run_id)) {
  const std::string found = fs::exists(folder_ / kMetricsFile) ? read_file(folder_ / kMetricsFile) : "";
  std::optional<std::string> journal = read_journal();
  // A copy of a run's files may have passed over the hidden journal, and left an older one in its place.
  if (journal && found.size() > journal->size() && found.starts_with(*journal) &&
      !lines_up_to(*journal, columns, last_step).contains(static_cast<double>(last_step)))
    journal.reset();

  std::string text;
  for (const std::string& column : columns) text += (text.empty() ? "" : ",") + csv_field(column);
  text += '\n';
  std::vector<Row> rows;
  for (const auto& [step, line] : lines_up_to(journal.value_or(found), columns, last_step)) {
    text += line;
    rows.push_back(csv_numbers(std::string_view(line).substr(0, line.size() - 1)).value_or(Row{step}));
  }

  // A run that was killed has rows beyond its checkpoint, and its last may be cut short.
  const bool is_unedited =
      journal ? journal->starts_with(found)
              : found.empty() || (found.starts_with(text) &&
                                  found.find_first_not_of(kLettersOfRows, text.size()) == std::string::npos);
  if (!is_unedited) {
    // Without a journal it has the only copy of the rows.
    if (!journal) tachy::detail::replace_file(folder_ / kMetricsJournal, journal_heading_ + text);
    set_aside(folder_ / kMetricsFile);
  }
  write_csv(text);
  journal_ = written_for_appending(folder_ / kMetricsJournal, journal_heading_ + text);
  events_.emplace(folder_, columns, rows);
}

std::optional<std::string> MetricsFile::read_journal() const {
  if (!fs::exists(folder_ / kMetricsJournal)) return std::nullopt;
  std::string text = read_file(folder_ / kMetricsJournal);
  if (!text.starts_with(journal_heading_)) return std::nullopt;
  return text.erase(0, journal_heading_.size());
}

void MetricsFile::write_csv(const std::string& text) {
  csv_ = written_for_appending(folder_ / kMetricsFile, text);
  csv_bytes_ = text.size();
}

void MetricsFile::append(const Row& row) {
  const std::string line = line_of(row);
  restore_if_edited();
  write_fully(journal_.number(), line, folder_ / kMetricsJournal);
  write_fully(csv_.number(), line, folder_ / kMetricsFile);
  csv_bytes_ += line.size();
  // As the line rounds them, so that a resumed run's events are those of an unbroken one.
  events_->append(csv_numbers(std::string_view(line).substr(0, line.size() - 1)).value_or(row));
}

void MetricsFile::restore_if_edited() {
  std::error_code error;
  if (csv_.is_at(folder_ / kMetricsFile) && fs::file_size(folder_ / kMetricsFile, error) == csv_bytes_)
    return;
  const std::optional<std::string> journal = read_journal();
  if (!journal) return;
  if (fs::exists(folder_ / kMetricsFile) && read_file(folder_ / kMetricsFile) != *journal)
    set_aside(folder_ / kMetricsFile);
  write_csv(*journal);
}

}  // namespace tachy::experiment::detail
