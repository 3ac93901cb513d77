#pragma once

#include <functional>
#include <string>

#include <tachy/experiment/run/progress.h>
#include <tachy/experiment/run/stop_request.h>

namespace tachy::experiment::detail {

struct TaskResult {
  /// Empty unless the task threw or its process died.
  std::string error = {};
  bool is_input_error = false;
  /// The task's return value: the signal that stopped it, or 0.
  int signal = 0;
};

/// Runs `task`, which returns the signal that stopped it or 0, and catches what it throws.
TaskResult run_task(const std::function<int()>& task);

/// Runs each of `count` tasks in a forked process, at most `jobs` at a time, which share the CPUs. `on_end`
/// runs in this process. A signal is forwarded to the running tasks, and no further task starts.
void run_in_parallel(size_t count, int jobs, const StopSignals& signals, Progress& progress,
                     const std::function<int(size_t)>& task,
                     const std::function<void(size_t, const TaskResult&)>& on_end);

/// Counts the GPUs in a child process, since forks of a process that has initialised CUDA cannot use it.
int count_gpus_in_child();

}  // namespace tachy::experiment::detail
