#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/experiment/detail/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

constexpr const char* kRunFiles[] = {kCheckpointFile, kModelFile, kSummaryFile, kMetricsFile, kConfigFile};

/// The rows of an earlier metrics.csv up to `last_step`, even if a spreadsheet has saved it since.
std::string rows_up_to(const fs::path& path, int64_t last_step) {
  if (!fs::exists(path)) return {};
  std::string kept;
  std::istringstream lines(tachy::detail::read_file(path));
  int64_t previous = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    // A row that a kill cut short may seem to be of an earlier step.
    const int64_t step = std::strtoll(line.c_str() + (line.starts_with('"') ? 1 : 0), nullptr, 10);
    if (step <= previous || step > last_step || line.find_first_of(",;\t") == std::string::npos) continue;
    kept += line + '\n';
    previous = step;
  }
  return kept;
}

}  // namespace

std::vector<fs::path> files_of_run(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* file : kRunFiles) files.push_back(folder / file);
  files.push_back(folder / kErrorFile);
  std::erase_if(files, [](const fs::path& path) { return !fs::exists(fs::symlink_status(path)); });
  for (const fs::path& path : EventFile::all_in(folder)) files.push_back(path);
  return files;
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {
  if (path_.empty()) refuse("a run needs a folder");
  std::error_code error;
  if (fs::exists(path_, error) && !fs::is_directory(path_, error))
    refuse("{} is a file, and a run needs a folder", path_.string());
  fs::create_directories(path_, error);
  lock_ = error ? -1 : ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) {
    if (!error) error.assign(errno, std::generic_category());
    const std::string message = fmt::format("cannot make the folder {}: {}", path_.string(), error.message());
    if (error == std::errc::no_space_on_device) throw Error(message);
    throw InputError(message);
  }
  // Some network file systems have no locks, which is no reason not to run.
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(lock_);
    refuse("another run is writing to {}; wait for it, or choose another folder", path_.string());
  }
}

RunFolder::~RunFolder() {
  if (metrics_ >= 0) ::close(metrics_);
  ::close(lock_);
}

void RunFolder::remove_run() const {
  for (const fs::path& path : files_of_run(path_)) fs::remove(path);
}

void RunFolder::require_no_run() const {
  for (const fs::path& path : files_of_run(path_)) {
    const std::string file = path.filename();
    if (file == kCheckpointFile) {
      refuse("{} already holds a run; resume it, choose another --out, or pass --overwrite", path_.string());
    } else if (std::ranges::count(kRunFiles, file) > 0) {
      refuse("{} holds a {}, which a new run would replace; choose another --out", path_.string(), file);
    }
  }
}

void RunFolder::open_metrics(const std::vector<std::string>& columns, int64_t last_step) {
  const fs::path path = path_ / kMetricsFile;
  std::string header;
  for (const std::string& column : columns) header += (header.empty() ? "" : ",") + csv_field(column);
  const std::string kept = rows_up_to(path, last_step);
  tachy::detail::replace_file(path, header + '\n' + kept);
  metrics_ = ::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (metrics_ < 0) tachy::detail::fail_to_write(path);

  std::vector<Row> rows;
  std::istringstream lines(kept);
  for (std::string line; std::getline(lines, line);) {
    if (std::optional<Row> row = csv_numbers(line)) rows.push_back(std::move(*row));
  }
  events_.emplace(path_, columns, rows);
  fs::remove(path_ / kErrorFile);
}

void RunFolder::append_metrics(const std::vector<std::optional<double>>& row) const {
  std::string line;
  for (const std::optional<double>& value : row) {
    if (value)
      line += *value == std::floor(*value) ? fmt::format("{}", *value) : fmt::format("{:.7g}", *value);
    line += ',';
  }
  line.pop_back();
  tachy::detail::write_fully(metrics_, line + '\n', path_ / kMetricsFile);
  // As the line rounds them, so that a resumed run's events are those of an unbroken one.
  events_->append(csv_numbers(line).value_or(row));
}

}  // namespace tachy::experiment::detail
