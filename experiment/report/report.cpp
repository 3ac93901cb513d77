#include <tachy/core/detail/fail.h>
#include <tachy/experiment/report.h>
#include <tachy/experiment/report/output.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment {

namespace fs = std::filesystem;
namespace report = detail::report;
using tachy::detail::refuse;

Report::Report(const std::vector<fs::path>& folders, const ReportOptions& options)
    : comparison_(report::compare(folders, options)) {}

std::vector<std::string> Report::problems() const { return comparison_->problems; }
std::string Report::table() const { return report::terminal_table(*comparison_); }
std::string Report::html() const { return report::page(*comparison_); }
std::string Report::csv() const { return report::csv_table(*comparison_); }

void Report::save(const fs::path& html_path, const fs::path& csv_path) const {
  std::vector<fs::path> runs;
  for (const report::Run& run : comparison_->runs) runs.push_back(run.folder);
  const auto destination = [&](const fs::path& path) {
    return path.empty() ? path : detail::side_file(path, "the report", runs);
  };
  const fs::path html_file = destination(html_path);
  const fs::path csv_file = destination(csv_path);
  if (!html_file.empty() && html_file == csv_file)
    refuse("the page and the CSV would both go to {}; give each its own file",
           detail::printable(html_path.string()));
  if (!html_file.empty()) detail::write_side_file(html_file, html());
  if (!csv_file.empty()) detail::write_side_file(csv_file, csv());
}

}  // namespace tachy::experiment
