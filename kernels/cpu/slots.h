#pragma once

#include <array>
#include <atomic>

#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

/// Calls `task(slot, i)` for each i below `count`. `slot` is below `slots` and differs between tasks that run
/// at once, so it can index per-thread scratch memory. A slot takes a range of its own in order, and then
/// helps with the others.
template <class Task>
void in_slots(int64_t slots, int64_t count, const Task& task) {
  struct alignas(64) Range {
    std::atomic<int64_t> taken = 0;
  };
  std::array<Range, 16> ranges;
  const int64_t used = std::min({slots, count, std::ssize(ranges)});
  parallel_for(std::min(slots, count), [&](int64_t slot) {
    for (int64_t turn = 0; turn < used; ++turn) {
      const int64_t range = (slot + turn) % used;
      const int64_t begin = count * range / used;
      const int64_t end = count * (range + 1) / used;
      for (int64_t i = 0; (i = begin + ranges[range].taken++) < end;) task(slot, i);
    }
  });
}

}  // namespace tachy::cpu
