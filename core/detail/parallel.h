#pragma once

#include <cstdint>
#include <functional>

namespace tachy::detail {

/// Calls `task(i)` for each i below `count`, on this thread and its workers, all in this thread's
/// floating-point mode. Tasks must not throw. Ops inside one stay on its thread. Defined in kernels/cpu.
void run_on_workers(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace tachy::detail
