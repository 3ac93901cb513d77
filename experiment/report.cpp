#include <algorithm>
#include <array>
#include <fstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/experiment/detail/report/output.h>
#include <tachy/experiment/detail/report/text.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/experiment/report.h>

namespace tachy::experiment {

namespace fs = std::filesystem;
namespace report = detail::report;
using tachy::detail::refuse;

namespace {

constexpr std::array kRunFiles{
    detail::kCheckpointFile, detail::kConfigFile,  detail::kErrorFile, detail::kMetricsFile,
    detail::kModelFile,      detail::kSummaryFile, "sweep.json"};

/// By its name, since it may be of a run that is not in this report; or by a link from one that is.
bool is_of_a_run(const fs::path& path, const report::Comparison& comparison) {
  const std::string name = path.filename();
  if (std::ranges::count(kRunFiles, name) > 0 || name.find("tfevents") != std::string::npos) return true;
  std::error_code error;
  for (const report::Run& run : comparison.runs) {
    for (const char* file : kRunFiles) {
      if (fs::equivalent(run.folder / file, path, error)) return true;
    }
  }
  return false;
}

/// Where `path` leads, if a report may go there.
fs::path destination(const fs::path& path, const report::Comparison& comparison) {
  if (path.empty()) return {};
  const std::string name = report::printable(path.string());
  std::error_code error;
  if (fs::is_directory(path, error) || !path.has_filename())
    refuse("{} is a folder; give the name of a file", name);
  if (fs::is_other(path, error)) return path;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse("cannot write {}: {}", name, error.message());
  if (is_of_a_run(path, comparison) || is_of_a_run(resolved, comparison))
    refuse("{} is the name of a run's own file; give the report another", name);
  return resolved;
}

void write(const fs::path& path, const std::string& text) {
  std::error_code error;
  if (fs::is_other(path, error)) {  // a pipe or a device, which a new file must not replace
    if (!(std::ofstream(path) << text << std::flush)) tachy::detail::fail_to_write(path);
    return;
  }
  fs::create_directories(path.parent_path(), error);
  if (error)
    refuse("cannot make the folder {}: {}", report::printable(path.parent_path().string()), error.message());
  tachy::detail::replace_file(path, text);
}

}  // namespace

Report::Report(const std::vector<fs::path>& folders, const ReportOptions& options)
    : comparison_(report::compare(folders, options)) {}

std::vector<std::string> Report::problems() const { return comparison_->problems; }
std::string Report::table() const { return report::terminal_table(*comparison_); }
std::string Report::html() const { return report::page(*comparison_); }
std::string Report::csv() const { return report::csv_table(*comparison_); }

void Report::save(const fs::path& html_path, const fs::path& csv_path) const {
  const fs::path html_file = destination(html_path, *comparison_);
  const fs::path csv_file = destination(csv_path, *comparison_);
  if (!html_file.empty() && html_file == csv_file)
    refuse("the page and the CSV would both go to {}; give each its own file",
           report::printable(html_path.string()));
  if (!html_file.empty()) write(html_file, html());
  if (!csv_file.empty()) write(csv_file, csv());
}

}  // namespace tachy::experiment
