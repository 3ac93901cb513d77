#include <algorithm>
#include <cstring>

#include <tachy/core/detail/fail.h>
#include <tachy/experiment/report/runs.h>
#include <tachy/experiment/report/text.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/sweep_plan.h>

namespace tachy::experiment::detail::report {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

struct Search {
  /// Collects the runs in and below `folder`, and returns whether there are any.
  bool visit(const fs::path& folder) {
    std::error_code error;
    const auto [entry, is_new] = visited.emplace(fs::canonical(folder, error), false);
    if (!is_new) return entry->second;
    std::vector<fs::path> children;
    for (fs::directory_iterator child(folder, error), end; !error && child != end; child.increment(error)) {
      if (std::error_code unknown; !child->is_directory(unknown)) continue;
      if (!is_side_folder(child->path())) children.push_back(child->path());
      if (child->path() == replacement_in(folder))
        problems.push_back(child->path().string() +
                           ": has not finished, so the run that it is to replace is shown");
    }
    if (error) problems.push_back(fmt::format("{}: cannot be listed: {}", folder.string(), error.message()));
    // So that seed-2 comes before seed-10.
    std::ranges::sort(children, [](const fs::path& a, const fs::path& b) {
      return ::strverscmp(a.c_str(), b.c_str()) < 0;
    });

    bool has_runs = false;
    for (const fs::path& child : children) has_runs |= visit(child);
    const auto holds = [&](const char* file) { return fs::exists(folder / file, error); };
    if (holds_sweep(folder)) note_missing(folder);
    // A config.toml in a folder above runs is the file that they were started from, and not a run.
    if (holds(kMetricsFile) || holds(kSummaryFile) || holds(kCheckpointFile) ||
        (!has_runs && (holds(kConfigFile) || holds(kErrorFile) || is_seed_folder(folder)))) {
      runs.push_back(folder);
      has_runs = true;
    }
    return entry->second = has_runs;
  }

  void note_missing(const fs::path& sweep) {
    try {
      for (const SweepPlan::Run& run : read_plan(sweep).runs) {
        if (std::error_code error; !fs::is_directory(sweep / run.folder, error))
          problems.push_back((sweep / run.folder).string() +
                             ": is in its sweep, but has not begun or is gone");
      }
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }

  std::vector<std::string>& problems;
  std::map<fs::path, bool> visited = {};
  std::vector<fs::path> runs = {};
};

}  // namespace

std::vector<fs::path> find_runs(const std::vector<fs::path>& folders, std::vector<std::string>& problems) {
  Search search{problems};
  for (const fs::path& given : folders) {
    const fs::path folder = tachy::detail::expand_home(given);
    if (std::error_code error; !fs::is_directory(folder, error)) {
      refuse("cannot read {}: {}; give the folder of a run, or one above runs", printable(folder.string()),
             error ? error.message() : "it is a file");
    }
    if (!search.visit(folder.has_filename() ? folder : folder.parent_path()))
      problems.push_back(folder.string() + ": holds no run");
  }
  return search.runs;
}

}  // namespace tachy::experiment::detail::report
