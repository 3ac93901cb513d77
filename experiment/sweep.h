#pragma once

#include <tachy/experiment/run.h>

// Many runs from one request: each seed at each point of a grid, side by side.
namespace tachy::experiment {

struct Sweep {
  /// What all runs share.
  Settings settings = {};
  /// The values to try for some options. Every combination is a point.
  std::map<std::string, std::vector<std::string>> grid = {};
  /// If empty, the one of the settings.
  std::vector<int64_t> seeds = {};
};

/// Reads a config file that may have `seeds`, and a list of values in place of any one, there or under
/// [grid]. A name that is not among `options` is refused with its line.
Sweep read_sweep(const std::filesystem::path& path, const std::vector<OptionHelp>& options);

/// One kind of training, as from rl::runner().
struct Runner {
  std::string kind;
  /// Throws for options that train() would refuse at once, and makes paths absolute. It returns whether the
  /// run would take a GPU, and must not load CUDA.
  std::function<bool(Settings&)> check;
  std::function<Summary(const Settings&, const Launch&)> train;
  std::function<Summary(const Launch&, const Settings& changes)> resume;
  /// About how many bytes of the host's memory a run takes, for settings that have been checked. It is
  /// optional.
  std::function<double(const Settings&)> bytes = {};
  /// Adds to a run's settings in a sweep of format 1 the defaults of that time which have since changed. It
  /// is optional.
  std::function<void(Settings&)> migrate = {};
};

struct SweepSummary {
  struct Run {
    /// Within the sweep's, such as "gamma=0.9/seed-3".
    std::string folder;
    Summary summary = {};
    /// Empty unless it has failed.
    std::string error = {};
  };

  std::vector<Run> runs;
  /// As in Summary.
  int signal = 0;
  /// Where the runs are. A sweep that was to replace another and has failed is in a folder within the one
  /// given.
  std::filesystem::path folder = {};
};

/// Trains each run in a forked process, `jobs` at a time; by default as many as there are CPUs, or GPUs, and
/// never more than fit in memory. So
/// call it before using CUDA. After join_ranks() the runs go one after another, each on all ranks. A run that
/// fails leaves the rest going; but if all are refused before they begin, it throws and leaves the folder as
/// it was.
SweepSummary start_sweep(const Sweep& sweep, const Runner& runner, const Launch& launch, int64_t jobs = 0);

/// Takes up each run that is not finished, and starts those that had not begun.
SweepSummary resume_sweep(const Runner& runner, const Launch& launch, const Settings& changes = {},
                          int64_t jobs = 0);

}  // namespace tachy::experiment
