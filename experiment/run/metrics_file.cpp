#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include <tachy/experiment/run/metrics_file.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::Descriptor;
using tachy::detail::read_file;
using tachy::detail::write_fully;

namespace {

constexpr std::string_view kRowCharacters = "0123456789.,+-eNanif\n";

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
  line.pop_back();
  return line;
}

/// The lines of a metrics.csv up to `last_step`, by step, as a run with these `columns` writes them.
std::map<double, std::string> lines_up_to(std::string text, const std::vector<std::string>& columns,
                                          int64_t last_step) {
  const MetricsTable table(std::move(text));
  std::vector<size_t> sources(columns.size());
  std::ranges::transform(columns, sources.begin(), [&](const std::string& name) { return table.find(name); });
  std::map<double, std::string> kept;
  for (const MetricsTable::Line& line : table.lines) {
    Row row;
    for (const size_t i : sources)
      row.push_back(i < std::min(line.values.size(), table.columns.size()) ? line.values[i] : std::nullopt);
    // A row that a kill cut short within its first cell would seem to be of an earlier step.
    if (line.values.size() < 2 || !(row.front() > 0 && row.front() <= last_step)) continue;
    const bool is_unedited = table.columns == columns && line.values.size() == columns.size() &&
                             line.text.find_first_not_of(kRowCharacters) == std::string::npos;
    kept.emplace(*row.front(), is_unedited ? line.text : line_of(row));
  }
  return kept;
}

Descriptor replace_and_open(const fs::path& path, const std::string& text) {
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
  // The journal is stale if the run's files were copied here without the hidden ones.
  if (journal && found.size() > journal->size() && found.starts_with(*journal) &&
      !lines_up_to(*journal, columns, last_step).contains(static_cast<double>(last_step)))
    journal.reset();

  std::string text;
  for (const std::string& column : columns) text += (text.empty() ? "" : ",") + csv_field(column);
  text += '\n';
  std::vector<Row> rows;
  for (const auto& [step, line] : lines_up_to(journal.value_or(found), columns, last_step)) {
    text += line + '\n';
    rows.push_back(csv_numbers(line).value_or(Row{step}));
  }

  // A run that was killed has rows beyond its checkpoint, and its last may be cut short.
  const bool is_unedited =
      journal ? journal->starts_with(found)
              : found.empty() || (found.starts_with(text) &&
                                  found.find_first_not_of(kRowCharacters, text.size()) == std::string::npos);
  if (!is_unedited) {
    // Without a journal, metrics.csv has the only copy of the rows, so save them before it moves.
    if (!journal) tachy::detail::replace_file(folder_ / kMetricsJournal, journal_heading_ + text);
    set_aside(folder_ / kMetricsFile);
  }
  write_csv(text);
  journal_ = replace_and_open(folder_ / kMetricsJournal, journal_heading_ + text);
  events_.emplace(folder_, columns, rows);
}

std::optional<std::string> MetricsFile::read_journal() const {
  if (!fs::exists(folder_ / kMetricsJournal)) return std::nullopt;
  std::string text = read_file(folder_ / kMetricsJournal);
  if (!text.starts_with(journal_heading_)) return std::nullopt;
  return text.erase(0, journal_heading_.size());
}

void MetricsFile::write_csv(const std::string& text) {
  csv_ = replace_and_open(folder_ / kMetricsFile, text);
  csv_bytes_ = text.size();
}

void MetricsFile::append(const Row& row) {
  const std::string cells = line_of(row), line = cells + '\n';
  restore_if_edited();
  write_fully(journal_.number(), line, folder_ / kMetricsJournal);
  write_fully(csv_.number(), line, folder_ / kMetricsFile);
  csv_bytes_ += line.size();
  // Use the values as rounded in the CSV, so that a resumed run has the same events as an uninterrupted one.
  events_->append(csv_numbers(cells).value_or(row));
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
