#include <algorithm>
#include <array>
#include <fstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/experiment/report/output_file.h>
#include <tachy/experiment/report/text.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/sweep_plan.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

constexpr std::array kReservedFiles{kCheckpointFile, kConfigFile, kErrorFile,   kMetricsFile,
                                    kMetricsJournal, kModelFile,  kSummaryFile, kSweepFile};

/// Whether `path` has the name of a run's file, or is a file of one of `runs` under another name.
bool is_of_a_run(const fs::path& path, const std::vector<fs::path>& runs) {
  const std::string name = path.filename();
  if (std::ranges::count(kReservedFiles, name) > 0 || name.find("tfevents") != std::string::npos) return true;
  std::error_code error;
  for (const fs::path& run : runs) {
    for (const char* file : kReservedFiles) {
      if (fs::equivalent(run / file, path, error)) return true;
    }
  }
  return false;
}

}  // namespace

fs::path side_file(const fs::path& given, std::string_view what, const std::vector<fs::path>& runs) {
  fs::path path = tachy::detail::expand_home(given);
  if (path.empty()) refuse("{} needs the name of a file", what);
  const std::string name = report::printable(path.string());
  std::error_code error;
  if (fs::is_directory(path, error) || !path.has_filename())
    refuse("{} is a folder; give the name of a file", name);
  if (fs::is_other(path, error)) return path;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse("cannot write {}: {}", name, error.message());
  if (is_of_a_run(path, runs) || is_of_a_run(resolved, runs))
    refuse("{} is the name of a run's own file; give {} another name", name, what);
  return resolved;
}

void write_side_file(const fs::path& path, std::string_view contents) {
  std::error_code error;
  if (fs::is_other(path, error)) {
    if (!(std::ofstream(path) << contents << std::flush)) tachy::detail::fail_to_write(path);
    return;
  }
  tachy::detail::replace_file(path, contents);
}

}  // namespace tachy::experiment::detail
