#pragma once

#include <cstdint>
#include <functional>
#include <memory>

// The process's thread pool, for the layers above the kernels. It is defined in kernels/cpu.
namespace tachy::detail {

/// Calls `task(i)` for each i below `count`, on this thread and on free workers, all in this thread's
/// floating-point mode. Tasks must not throw. Where tasks run in parallel, their ops are single-threaded.
void run_on_workers(int64_t count, const std::function<void(int64_t)>& task);

/// A function that runs on a worker of the pool while its caller goes on, even if num_threads() is 1.
///
/// It has the caller's floating-point mode and num_threads(), and none of its other per-thread settings.
/// Tasks start in order as workers come free, so a task may wait for another only through wait(). Destroying
/// or assigning to the handle cancels a task that has not started, waits for one that has, and drops its
/// exception.
class BackgroundTask {
 public:
  struct State;

  BackgroundTask() = default;
  explicit BackgroundTask(std::function<void()> function);

  /// Whether the handle has a task that has not been waited for.
  bool valid() const { return state_ != nullptr; }
  /// Waits for the task, if there is one, empties the handle, and throws what the task threw. Inside another
  /// task of the pool it runs a task that has not started itself, so nested tasks cannot deadlock. It throws
  /// in a process that was forked while the task was unfinished.
  void wait();

 private:
  struct Cancel {
    void operator()(State* state) const;
  };
  std::unique_ptr<State, Cancel> state_;
};

/// Makes available_cpus() this process's share of the CPUs. The arguments count the processes, this one
/// included, that have the same affinity mask and the same cgroup quota.
void share_cpus(int on_same_cpus, int under_same_quota);

}  // namespace tachy::detail
