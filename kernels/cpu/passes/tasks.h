#pragma once

#include <vector>

#include <tachy/core/compiler/graph.h>

// A graph as a scheduler sees it: what each instruction costs, and what it must follow.
namespace tachy::cpu {

struct Task {
  struct Read {
    int buffer;
    /// The task that last wrote it, in this run or the one before; or kCaller.
    int writer;
    float bytes;
  };
  static constexpr int kCaller = -1;

  /// Microseconds, roughly, on a core with AVX2. Only the ratios matter.
  float cost = 0;
  /// Of memory that changes from run to run.
  std::vector<Read> reads;
  std::vector<int> earlier;
  std::vector<int> later;
};

std::vector<Task> tasks_of(const detail::Graph& graph);

}  // namespace tachy::cpu
