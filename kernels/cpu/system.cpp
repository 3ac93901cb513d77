#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <tachy/kernels/cpu/system.h>

namespace tachy::cpu {
namespace {

using std::filesystem::path;

/// The number after the word `key`, or the first in the file. Empty if there is none, as for "max".
std::optional<double> number_in(const path& file, std::string_view key = {}) {
  std::ifstream stream(file);
  for (std::string word; !key.empty() && word != key && stream >> word;) {
  }
  double number = 0;
  return stream >> number ? std::optional(number) : std::nullopt;
}

/// The folders whose limits apply to this process: its cgroups and their ancestors, in version 1 or 2. In a
/// container only the top ones may exist.
std::vector<path> cgroup_folders(const path& root, const std::string& controller) {
  std::vector<path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(stream, id, ':') &&
                                           std::getline(stream, controllers, ':') &&
                                           std::getline(stream, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const path& part : path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

int affinity_cpus(pid_t thread) {
  std::vector<cpu_set_t> mask(16);  // room for 16,384 CPUs
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(thread, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int cpus_within_quota(int visible, const path& root, int sharers) {
  double cpus = visible;
  for (const path& folder : cgroup_folders(root, "cpu")) {
    double quota = number_in(folder / "cpu.cfs_quota_us").value_or(0);
    double period = number_in(folder / "cpu.cfs_period_us").value_or(0);
    std::ifstream(folder / "cpu.max") >> quota >> period;
    // Rounded down: one throttled thread holds up all the others.
    if (quota > 0 && period > 0) cpus = std::min(cpus, std::floor(quota / period / sharers));
  }
  return std::max(1, static_cast<int>(cpus));
}

size_t free_memory(const path& root) {
  double bytes = number_in(root / "proc/meminfo", "MemAvailable:").value_or(0x1p50) * 1024;
  const auto within = [&](const path& folder, const char* limit, const char* usage,
                          const std::string& prefix) {
    const std::optional<double> allowed = number_in(folder / limit);
    if (!allowed) return;
    // The page cache counts as used, but the kernel reclaims it on demand.
    const double cached = number_in(folder / "memory.stat", prefix + "inactive_file").value_or(0) +
                          number_in(folder / "memory.stat", prefix + "active_file").value_or(0);
    bytes = std::min(bytes, *allowed - number_in(folder / usage).value_or(0) + cached);
  };
  for (const path& folder : cgroup_folders(root, "memory")) {
    within(folder, "memory.max", "memory.current", "");
    within(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const double mapped = number_in(root / "proc/self/status", "VmSize:").value_or(0) * 1024;
    bytes = std::min(bytes, static_cast<double>(limit.rlim_cur) - mapped);
  }
  return static_cast<size_t>(std::max(bytes, 0.0));
}

void prefer_huge_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < 4 * kHugePage) return;
  const size_t skipped = kHugePage - reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace tachy::cpu
