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
std::map<double, std::string> lines_up_to(const MetricsTable& table, const std::vector<std::string>& columns,
                                          int64_t last_step) {
  std::vector<size_t> sources(columns.size());
  std::ranges::transform(columns, sources.begin(), [&](const std::string& name) { return table.find(name); });
  std::map<double, std::string> kept;
  for (const MetricsTable::Line& line : table.lines) {
    const size_t count = std::min(line.values.size(), table.columns.size());
    const std::optional<double> step = sources.front() < count ? line.values[sources.front()] : std::nullopt;
    // A row that a kill cut short within its first cell would seem to be of an earlier step.
    if (line.values.size() < 2 || !(step > 0 && step <= last_step)) continue;
    const bool is_unedited = line.values.size() == table.columns.size() &&
                             line.text.find_first_not_of(kRowCharacters) == std::string::npos;
    const std::vector<std::string> cells = csv_cells(line.text);
    std::string text;
    for (const size_t i : sources)
      text += (i >= count ? "" : is_unedited ? cells[i] : line_of({line.values[i]})) + ',';
    text.pop_back();
    kept.emplace(*step, std::move(text));
  }
  return kept;
}

/// The whole file, likewise.
std::string csv_up_to(const MetricsTable& table, const std::vector<std::string>& columns,
                      int64_t last_step = INT64_MAX) {
  std::string text;
  for (const std::string& column : columns) text += (text.empty() ? "" : ",") + csv_field(column);
  text += '\n';
  for (const auto& [step, line] : lines_up_to(table, columns, last_step)) text += line + '\n';
  return text;
}

/// The columns that the rows up to `last_step` need.
std::vector<std::string> columns_in_use(const MetricsTable& table, const Columns& columns,
                                        int64_t last_step) {
  std::vector<std::string> names = columns.names;
  std::erase_if(names, [&](const std::string& name) {
    return columns.optional.contains(name) &&
           std::ranges::all_of(lines_up_to(table, {columns.names.front(), name}, last_step),
                               [](const auto& line) { return line.second.ends_with(','); });
  });
  return names;
}

/// Whether `csv` is the start of `journal` with more or fewer empty columns, as a kill between the writes of
/// the two leaves it.
bool differs_in_empty_columns(const std::string& csv, const std::string& journal) {
  const MetricsTable found(csv), own(journal);
  return !found.columns.empty() && !own.columns.empty() && found.columns.size() != own.columns.size() &&
         csv_up_to(own, found.columns).starts_with(csv) && journal.starts_with(csv_up_to(found, own.columns));
}

Descriptor replace_and_open(const fs::path& path, const std::string& text) {
  tachy::detail::replace_file(path, text);
  Descriptor file(path, O_WRONLY | O_APPEND);
  if (!file) tachy::detail::fail_to_write(path);
  return file;
}

}  // namespace

MetricsFile::MetricsFile(fs::path folder, const Columns& columns, const std::string& run_id,
                         int64_t last_step)
    : folder_(std::move(folder)), journal_heading_(fmt::format("the rows of run {}\n", run_id)) {
  const std::string found = fs::exists(folder_ / kMetricsFile) ? read_file(folder_ / kMetricsFile) : "";
  std::optional<std::string> journal = read_journal();
  // The journal is stale if the run's files were copied here without the hidden ones.
  if (journal && found.size() > journal->size() && found.starts_with(*journal) &&
      !lines_up_to(MetricsTable(*journal), columns.names, last_step).contains(static_cast<double>(last_step)))
    journal.reset();

  const MetricsTable table(journal.value_or(found));
  columns_ = columns_in_use(table, columns, last_step);
  const std::string text = csv_up_to(table, columns_, last_step);

  // A run that was killed has rows beyond its checkpoint, and its last may be cut short.
  const bool is_unedited =
      journal ? journal->starts_with(found) || differs_in_empty_columns(found, *journal)
              : found.empty() || (found.starts_with(text) &&
                                  found.find_first_not_of(kRowCharacters, text.size()) == std::string::npos);
  if (!is_unedited) {
    // Without a journal, metrics.csv has the only copy of the rows, so save them before it moves.
    if (!journal) tachy::detail::replace_file(folder_ / kMetricsJournal, journal_heading_ + text);
    set_aside(folder_ / kMetricsFile);
  }
  write_all(text);
}

void MetricsFile::write_all(const std::string& text) {
  write_csv(text);
  journal_ = replace_and_open(folder_ / kMetricsJournal, journal_heading_ + text);
  std::vector<Row> rows;
  for (const MetricsTable::Line& line : MetricsTable(text).lines) rows.push_back(line.values);
  events_.emplace(folder_, columns_, rows);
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

void MetricsFile::append(const Columns& columns, const Row& row) {
  restore_if_edited();
  std::vector<std::string> names;
  Row values;
  for (size_t i = 0; i < row.size(); ++i) {
    const std::string& name = columns.names[i];
    if (!row[i] && columns.optional.contains(name) && std::ranges::count(columns_, name) == 0) continue;
    names.push_back(name);
    values.push_back(row[i]);
  }
  if (names != columns_) {
    const std::optional<std::string> journal = read_journal();
    const MetricsTable table(journal ? *journal : read_file(folder_ / kMetricsFile));
    columns_ = std::move(names);
    write_all(csv_up_to(table, columns_));
  }
  const std::string cells = line_of(values), line = cells + '\n';
  write_fully(journal_.number(), line, folder_ / kMetricsJournal);
  write_fully(csv_.number(), line, folder_ / kMetricsFile);
  csv_bytes_ += line.size();
  // Use the values as rounded in the CSV, so that a resumed run has the same events as an uninterrupted one.
  events_->append(csv_numbers(cells).value_or(values));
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
