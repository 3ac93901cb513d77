#pragma once

#include <cstdint>
#include <functional>

namespace tachy::detail {

/// Calls `task(i)` for each i below `count`, on this thread and its workers, all in this thread's
/// floating-point mode. Tasks must not throw. Ops inside one stay on its thread. Defined in kernels/cpu.
void run_on_workers(int64_t count, const std::function<void(int64_t)>& task);

/// From now on available_cpus() is this process's share: so many processes, itself included, run on its CPUs,
/// and so many under its cgroup's quota. Defined in kernels/cpu.
void share_cpus(int on_same_cpus, int under_same_quota);

}  // namespace tachy::detail
