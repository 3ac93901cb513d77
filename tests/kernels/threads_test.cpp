#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include <tachy/core/detail/parallel.h>
#include <tachy/kernels/cpu/system.h>
#include <tachy/kernels/cpu/thread_pool.h>
#include <tachy/nn/optimizers.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Each op here is large enough to be shared.
std::vector<Tensor> large_work() {
  const Rng rng(0);
  const Tensor x = rng.normal({701, 333});
  nn::Adam adam({x});
  adam.step({rng.uniform(x.shape())});
  return {x,
          tanh(transpose(x)),
          clone(transpose(x)),
          sum(x),
          sum(x, 0),
          max(x, 1),
          matmul(transpose(x), x),
          matmul(x.to(DType::float64), transpose(x)),
          sum(x.to(DType::float64), 1)};
}

TEST_CASE("the number of threads changes no bit") {
  set_num_threads(1);
  const std::vector<Tensor> expected = large_work();
  for (const int threads : {2, 3, 16}) {
    set_num_threads(threads);
    CHECK(identical(large_work(), expected));
  }
  set_num_threads(0);
  CHECK_ERROR(set_num_threads(-1), "from 0 to");
}

TEST_CASE("two callers at once do not interfere") {
  const std::vector<Tensor> expected = large_work();
  std::vector<Tensor> theirs;
  std::thread other([&] {
    set_num_threads(3);
    theirs = large_work();
  });
  CHECK(identical(large_work(), expected));
  other.join();
  CHECK(identical(theirs, expected));
  CHECK(num_threads() == available_cpus());
}

TEST_CASE("every task runs exactly once") {
  set_num_threads(4);
  int wrong = 0;
  for (int job = 0; job < 5000; ++job) {
    std::vector<std::atomic<int>> runs(job % 23);
    cpu::parallel_for(std::ssize(runs), [&](int64_t i) { ++runs[i]; });
    for (const std::atomic<int>& count : runs) wrong += count != 1 ? 1 : 0;
  }
  CHECK(wrong == 0);
  set_num_threads(0);
}

TEST_CASE("a background task runs on another thread, and its exception reaches wait()") {
  set_num_threads(1);
  std::thread::id ran_on;
  int threads = 0;
  detail::BackgroundTask task([&] {
    ran_on = std::this_thread::get_id();
    threads = num_threads();
    throw std::runtime_error("from the task");
  });
  CHECK_THROWS_WITH(task.wait(), "from the task");
  CHECK(!task.valid());
  CHECK(ran_on != std::this_thread::get_id());
  CHECK(threads == 1);
  set_num_threads(0);
}

TEST_CASE("a forked child gets workers of its own") {
  set_num_threads(2);
  const Tensor x = ones({1 << 18});
  const float expected = sum(x + x).item<float>();
  const pid_t child = fork();
  if (child == 0) _exit(sum(x + x).item<float>() == expected ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  set_num_threads(0);
}

TEST_CASE("subnormals are flushed on every thread of a step, and not after it") {
  set_num_threads(2);
  const Tensor tiny = full({1 << 20}, 1e-30);
  CHECK(!any(compile([&] { return tiny * 1e-10 * 1e30; })()).item<bool>());
  const volatile float small = 1e-30F;
  CHECK(small * 1e-10F > 0);
  set_num_threads(0);
}

TEST_CASE("a cgroup's quota limits the threads") {
  const Scratch root;
  CHECK(cpu::cpus_within_quota(64, root.path()) == 64);
  write_file(root / "proc/self/cgroup", "0::/jobs/7\n");
  write_file(root / "sys/fs/cgroup/jobs/7/cpu.max", "max 100000\n");
  CHECK(cpu::cpus_within_quota(64, root.path()) == 64);
  write_file(root / "sys/fs/cgroup/jobs/cpu.max", "200000 100000\n");
  CHECK(cpu::cpus_within_quota(64, root.path()) == 2);
  CHECK(cpu::cpus_within_quota(1, root.path()) == 1);
  CHECK(cpu::cpus_within_quota(64 / 2, root.path(), 2) == 1);

  write_file(root / "proc/self/cgroup", "4:memory:/\n2:cpu,cpuacct:/docker/abc\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(cpu::cpus_within_quota(64, root.path()) == 64);
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  CHECK(cpu::cpus_within_quota(64, root.path()) == 1);
}

TEST_CASE("affinity limits the threads") {
  int threads = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    threads = num_threads();
  }).join();
  CHECK(threads == 1);
}

TEST_CASE("a cgroup's limit bounds the free memory") {
  const Scratch root;
  write_file(root / "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  CHECK(cpu::free_memory(root.path()) == 8000 * 1024);
  write_file(root / "proc/self/cgroup", "0::/\n");
  write_file(root / "sys/fs/cgroup/memory.max", "5000\n");
  write_file(root / "sys/fs/cgroup/memory.current", "3000\n");
  write_file(root / "sys/fs/cgroup/memory.stat", "anon 2500\ninactive_file 400\nactive_file 100\n");
  CHECK(cpu::free_memory(root.path()) == 2500);
}

}  // namespace
}  // namespace tachy::testing
