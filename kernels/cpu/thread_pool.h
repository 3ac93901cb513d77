#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>

#include <tachy/core/cpu.h>

namespace tachy::cpu {

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return divide_up(count, multiple) * multiple; }

using TaskFunction = void (*)(const void* context, int64_t index);

/// Calls `task(context, i)` for each i below `count`, on this thread and on those workers that are free. Each
/// thread starts on its own range of indices, so that it gets the same rows op after op, and then steals from
/// the others. Tasks must not throw, and a job that a task starts runs on that task's thread.
void run_tasks(int64_t count, TaskFunction task, const void* context, int max_threads);

/// The most threads that a job started now may use: num_threads(), or 1 inside a task of another job.
int usable_threads();

template <class Task>
void parallel_for(int64_t count, const Task& task, int max_threads = INT_MAX) {
  if (count == 1) return task(0);
  run_tasks(
      count, [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); }, &task,
      max_threads);
}

/// Calls `task(begin, end)` for the ranges of `grain` items, the last one shorter, that make up `count`.
template <class Task>
void parallel_ranges(int64_t count, int64_t grain, const Task& task) {
  if (count <= grain) return task(0, count);
  parallel_for(divide_up(count, grain),
               [&](int64_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace tachy::cpu
