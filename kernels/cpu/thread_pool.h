#pragma once

#include <algorithm>
#include <cstdint>

#include <tachy/core/cpu.h>

namespace tachy::cpu {

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return divide_up(count, multiple) * multiple; }

/// Calls `task(context, i)` for each i below `count`, on this thread and its workers. A thread starts on its
/// own run of indices, so that it meets the same rows op after op, and then helps the others. Tasks must not
/// throw.
void run_tasks(int64_t count, void (*task)(const void* context, int64_t index), const void* context);

/// num_threads(); but 1 inside a task whose ops stay on its thread.
int threads_at_hand();

/// Calls `task(context, 0)` here and `task(context, 1)` on one worker, or here afterwards if that does not
/// come. It needs two threads at hand, and ops inside stay on theirs.
void run_pair(void (*task)(void* context, int side), void* context);

template <class Task>
void parallel_for(int64_t count, const Task& task) {
  if (count == 1) return task(0);
  run_tasks(
      count, [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); }, &task);
}

/// Calls `task(begin, end)` for the runs of `grain` items, the last one shorter, that make up `count`.
template <class Task>
void parallel_ranges(int64_t count, int64_t grain, const Task& task) {
  if (count <= grain) return task(0, count);
  parallel_for((count + grain - 1) / grain,
               [&](int64_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace tachy::cpu
