#pragma once

#include <optional>
#include <span>
#include <vector>

#include <tachy/core/compiler/graph.h>

// A stretch of a program as the schedulers see it. Times are estimated microseconds on a core with AVX2.
namespace tachy::cpu {

/// The time to signal the other lane and to send it a byte, between cores that share no cache.
inline constexpr float kLaneLatency = 0.25F;
inline constexpr float kLanePerByte = 1.1e-4F;

/// An instruction's cost and its dependencies.
struct LaneTask {
  struct Read {
    int buffer;
    /// The task that last wrote the buffer, in this run or the one before, or kCaller if none of the stretch
    /// does.
    int writer;
    float bytes;
  };
  static constexpr int kCaller = -1;

  float cost = 0;
  /// The reads of buffers that change from run to run.
  std::vector<Read> reads;
  /// The earlier task that wrote the largest input, or -1.
  int parent = -1;
  /// The tasks that must run before and after this one.
  std::vector<int> earlier;
  std::vector<int> later;
};

/// The time of an instruction on one thread.
float cost_of(const detail::Instruction& op);

/// The tasks of the instructions from `begin` up to `end`.
std::vector<LaneTask> tasks_of(const detail::Graph& graph, const detail::Usage& usage, size_t begin,
                               size_t end);

/// For each task, the cost of the longest chain of tasks that starts with it.
std::vector<float> critical_paths(const std::vector<LaneTask>& tasks);

struct LaneSchedule {
  /// The lane, 0 or 1, of each task.
  std::vector<uint8_t> lanes;
  /// The tasks by start time, and the time until the last ends.
  std::vector<int> order;
  float makespan = 0;
};

/// A local search, for a few hundred tasks. It stops once its simulations have covered `budget` tasks.
LaneSchedule search_for_lanes(const detail::Graph& graph, const std::vector<LaneTask>& tasks, size_t budget);
/// One simulation of work stealing, for any number of tasks.
LaneSchedule steal_into_lanes(const std::vector<LaneTask>& tasks);

}  // namespace tachy::cpu
