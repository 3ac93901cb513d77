#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>

// What Linux lets this process use. `root` holds proc/ and sys/; tests give a folder of their own.
namespace tachy::cpu {

/// The number of CPUs in a thread's affinity mask. 0 is the calling thread.
int affinity_cpus(pid_t thread);

/// `visible`, or fewer if a cgroup's quota, divided among `sharers`, allows fewer; but at least 1.
int cpus_within_quota(int visible, const std::filesystem::path& root = "/", int sharers = 1);

/// The bytes that can still be allocated: the minimum under the machine's memory, cgroup limits and the
/// address-space limit.
size_t free_memory(const std::filesystem::path& root = "/");

/// Asks for transparent huge pages for a large block, which then has fewer page faults and TLB misses.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace tachy::cpu
