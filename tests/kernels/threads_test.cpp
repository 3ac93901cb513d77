#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <latch>
#include <set>
#include <thread>

#include <tachy/core/detail/parallel.h>
#include <tachy/kernels/cpu/system.h>
#include <tachy/kernels/cpu/thread_pool.h>
#include <tachy/nn/optimizers.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Each op here is large enough to run on several threads.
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

/// Calls `body(i)` on `count` threads at once.
void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(body, i);
}

/// Whether a job of `count` tasks runs each once, on at most num_threads() threads.
bool job_is_correct(int count) {
  std::vector<int> runs(count);
  std::vector<std::thread::id> threads(count);
  cpu::parallel_for(count, [&](int64_t i) {
    ++runs[i];
    threads[i] = std::this_thread::get_id();
    if (i == 7) std::this_thread::yield();
  });
  return std::ranges::count(runs, 1) == count &&
         std::ssize(std::set(threads.begin(), threads.end())) <= num_threads();
}

/// Returns only if `count` threads run one job together.
void meet_in_one_job(int count) {
  std::latch all_arrived(count);
  cpu::parallel_for(count, [&](int64_t) { all_arrived.arrive_and_wait(); });
}

int64_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

/// Whether `body` returns true in a forked child, which starts with an empty pool.
bool holds_in_child(const std::function<bool()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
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

TEST_CASE("every task runs exactly once, with one caller or several") {
  for (const int callers : {1, 5}) {
    std::atomic<int> wrong = 0;
    on_threads(callers, [&](int caller) {
      for (int job = 0; job < 2000; ++job) {
        if (job % 100 == 0) set_num_threads(2 + (caller + job / 100) % 5);
        wrong += job_is_correct(job % 23) ? 0 : 1;
      }
    });
    CHECK(wrong.load() == 0);
  }
}

TEST_CASE("a caller gets the workers that another caller has finished with") {
  CHECK(holds_in_child([] {
    const int threads = available_cpus() + 4;
    set_num_threads(2);
    // A job is under way, so the other caller builds a second team of workers, which fills the pool.
    cpu::parallel_for(2, [&](int64_t i) {
      if (i != 0) return;
      on_threads(1, [&](int) {
        set_num_threads(threads);
        meet_in_one_job(threads - 2);
      });
    });
    for (const int count : {threads, 2, threads + 3, 3}) {
      set_num_threads(count);
      meet_in_one_job(count);
    }
    return true;
  }));
}

TEST_CASE("a caller works alone while another caller's job fills the CPUs") {
  CHECK(holds_in_child([] {
    const int threads = std::max(available_cpus(), 2);
    std::latch all_arrived(threads + 1);
    std::latch released(1);
    const std::jthread other([&] {
      set_num_threads(threads);
      cpu::parallel_for(threads, [&](int64_t) {
        all_arrived.count_down();
        released.wait();
      });
    });
    all_arrived.arrive_and_wait();
    set_num_threads(2);
    std::vector<std::thread::id> ran_on(20);
    cpu::parallel_for(20, [&](int64_t i) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      ran_on[i] = std::this_thread::get_id();
    });
    released.count_down();
    return std::ranges::count(ran_on, std::this_thread::get_id()) == 20;
  }));
}

TEST_CASE("compiled programs with two lanes run at once, with the bits of one thread") {
  const auto results = [](int threads) {
    set_num_threads(threads);
    const Rng rng(0);
    const Tensor a = rng.normal({96, 96}) / 10;
    const Tensor b = rng.normal({96, 96}) / 10;
    const auto step = compile([&](const Tensor& x) {
      return tanh(matmul(tanh(matmul(x, a)), a)) + tanh(matmul(tanh(matmul(x, b)), b));
    });
    Tensor x = rng.normal({96, 96});
    for (int i = 0; i < 100; ++i) x = step(x);
    return std::pair(x, step.listing().find("second lane") != std::string::npos);
  };
  std::vector<std::pair<Tensor, bool>> found(5);
  on_threads(5, [&](int i) { found[i] = results(1 + i); });
  for (int i = 1; i < 5; ++i) {
    CHECK(identical(found[i].first, found[0].first));
    CHECK(found[i].second);
  }
}

TEST_CASE("jobs and background tasks nest in each other") {
  std::atomic<int> leaves = 0;
  const std::function<void(int)> tree = [&](int depth) {
    if (depth == 0) return void(++leaves);
    detail::BackgroundTask left([&] { tree(depth - 1); });
    detail::run_on_workers(2, [&](int64_t) { tree(depth - 1); });
    left.wait();
  };
  on_threads(4, [&](int caller) {
    set_num_threads(1 + caller);
    for (int i = 0; i < 10; ++i) tree(4);
  });
  CHECK(leaves.load() == 4 * 10 * 81);
}

TEST_CASE("no background task runs after its handle is gone") {
  std::atomic<int> running = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<detail::BackgroundTask> tasks(6);
    for (detail::BackgroundTask& task : tasks) {
      task = detail::BackgroundTask([&] {
        ++running;
        std::this_thread::yield();
        --running;
        throw std::runtime_error("dropped");
      });
    }
    if (round % 2 == 0) CHECK_THROWS(tasks[round % 6].wait());
    tasks.clear();
    REQUIRE(running.load() == 0);
  }
}

TEST_CASE("many callers and background tasks start no more workers than one caller") {
  CHECK(holds_in_child([] {
    const int64_t before = threads_in_process();
    constexpr int kCallers = 6;
    std::latch all_done(kCallers);
    std::latch all_counted(kCallers);
    std::atomic<bool> is_bounded = true;
    on_threads(kCallers, [&](int) {
      set_num_threads(3);
      std::vector<detail::BackgroundTask> tasks(30);
      for (detail::BackgroundTask& task : tasks) {
        task = detail::BackgroundTask([] { job_is_correct(20); });
        job_is_correct(20);
      }
      for (detail::BackgroundTask& task : tasks) task.wait();
      all_done.arrive_and_wait();
      if (threads_in_process() > before + kCallers + std::max(available_cpus(), 3) - 1) is_bounded = false;
      all_counted.arrive_and_wait();
    });
    return is_bounded.load();
  }));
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

TEST_CASE("a forked child gets workers of its own, even if the pool was busy") {
  set_num_threads(2);
  std::latch released(1);
  detail::BackgroundTask unfinished([&] { released.wait(); });
  const auto must_stop = std::make_shared<std::atomic<bool>>();
  std::promise<void> stopped;
  const std::future<void> has_stopped = stopped.get_future();
  // Detached, since ThreadSanitizer fails if a child's thread reuses the id of a joinable one.
  std::thread([must_stop, done = std::move(stopped)]() mutable {
    while (!*must_stop) {
      set_num_threads(num_threads() == 2 ? 3 : 2);  // so that each job locks the pool
      cpu::parallel_for(4, [](int64_t) {});
    }
    done.set_value();
  }).detach();
  for (int i = 0; i < 5; ++i) {
    CHECK(holds_in_child([&] {
      meet_in_one_job(2);
      detail::BackgroundTask([] {}).wait();
      try {
        unfinished.wait();
      } catch (const Error&) {
        return true;
      }
      return false;
    }));
  }
  released.count_down();
  *must_stop = true;
  has_stopped.wait();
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
