#pragma once

#include <tachy/experiment/run.h>

// Sweeps: a run for each seed at each point of a grid of options, trained in parallel.
namespace tachy::experiment {

struct Sweep {
  /// The options that all runs share.
  Settings settings = {};
  /// The values to try for some options. Every combination is a point.
  std::map<std::string, std::vector<OptionValue>> grid = {};
  /// If empty, the seed in `settings` is used.
  std::vector<int64_t> seeds = {};
};

/// Reads a config file that may have `seeds`, and a list of values for any option, at the top level or under
/// [grid]. A name that is not among `options` is refused with its line.
Sweep read_sweep(const std::filesystem::path& path, const std::vector<OptionHelp>& options);

/// The functions by which a sweep trains one kind of run, such as those of rl::runner().
struct Runner {
  std::string kind;
  /// Throws for options that train() would refuse at once, and makes paths absolute. It returns whether the
  /// run would use a GPU, and must not load CUDA.
  std::function<bool(Settings&)> check;
  std::function<Summary(const Settings&, const Launch&)> train;
  std::function<Summary(const Launch&, const Settings& changes)> resume;
  /// Optional. Estimates the bytes of host memory that a run needs, for settings that have been checked.
  std::function<double(const Settings&)> bytes = {};
};

struct SweepSummary {
  struct Run {
    /// Relative to the sweep's folder, such as "gamma=0.9/seed-3".
    std::string folder;
    Summary summary = {};
    /// Empty unless the run has failed.
    std::string error = {};
  };

  std::vector<Run> runs;
  /// The signal that stopped the sweep, or 0.
  int signal = 0;
  /// The sweep's folder, under its current name. If the sweep failed while overwriting another, this is the
  /// subfolder that holds its runs.
  std::filesystem::path folder = {};
};

/// Trains each run in a forked process, `jobs` at a time; by default as many as there are CPUs, or GPUs, and
/// never more than fit in memory. Call it before using CUDA, which does not survive a fork. After
/// join_ranks() the runs go one after another, each on all ranks. A run that fails does not stop the others;
/// but if all throw an InputError before they begin, it throws and leaves the folder as it was.
SweepSummary start_sweep(const Sweep& sweep, const Runner& runner, const Launch& launch, int64_t jobs = 0);

/// Resumes each run that is not finished, and starts those that had not begun.
SweepSummary resume_sweep(const Runner& runner, const Launch& launch, const Settings& changes = {},
                          int64_t jobs = 0);

}  // namespace tachy::experiment
