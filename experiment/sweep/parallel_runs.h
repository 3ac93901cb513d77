#pragma once

#include <functional>
#include <string>

#include <tachy/experiment/run/progress.h>
#include <tachy/experiment/run/signals.h>

namespace tachy::experiment::detail {

/// How a task ended.
struct Ending {
  /// Empty unless it threw or its process died.
  std::string error = {};
  bool is_refusal = false;
  /// The one that it returned.
  int signal = 0;
};

/// Runs `task`, which returns the signal that stopped it or 0, and catches what it throws.
Ending attempt(const std::function<int()>& task);

/// Runs each of `count` tasks in a forked process, at most `jobs` at a time, which share the CPUs. `on_end`
/// runs in this process. After a signal it passes that on, and starts no more.
void run_in_parallel(size_t count, int jobs, const StopSignals& signals, Progress& progress,
                     const std::function<int(size_t)>& task,
                     const std::function<void(size_t, const Ending&)>& on_end);

/// Counted in a forked process, so that later ones can still start CUDA.
int count_gpus_apart();

}  // namespace tachy::experiment::detail
