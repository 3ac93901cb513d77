#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/kernels/cpu/float_mode.h>
#include <tachy/kernels/cpu/spin.h>
#include <tachy/kernels/cpu/system.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy {
namespace cpu {
namespace {

constexpr int kMostThreads = 1024;

/// The caller waits only for workers that have joined a job, so one that is asleep or has lost its CPU delays
/// nothing: its tasks are taken over.
class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {
    // Signals belong to the program's own threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    try {
      for (int i = 1; i < threads; ++i) {
        workers_.emplace_back([this, i] { work(i); });
        place(workers_.back().native_handle(), true);
      }
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that started take over the other shares.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  ~Pool() {
    stopping_ = true;
    job_ += 2;
    job_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(int64_t count, void (*task)(const void*, int64_t), const void* context) {
    owners_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    task_ = task;
    context_ = context;
    const int64_t threads = std::ssize(shares_);
    for (int64_t i = 0; i < threads; ++i) {
      shares_[i].next.store((count * i + threads - 1) / threads, std::memory_order_relaxed);
      shares_[i].end = (count * (i + 1) + threads - 1) / threads;
    }
    ++job_;
    job_.notify_all();
    take_tasks(0);
    ++job_;
    wait_until([&] { return joined_ == 0; });
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  /// Gives a worker the owner's CPUs, but for the one that it is on if `apart`. In a virtual machine, Linux
  /// may take an idle CPU for a busy one and wake a thread on its waker's, where it then stays.
  void place(pthread_t worker, bool apart) const {
    cpu_set_t cpus;
    if (sched_getaffinity(owner_, sizeof cpus, &cpus) != 0) return;
    if (const int taken = owners_cpu_.load(std::memory_order_relaxed);
        apart && taken >= 0 && CPU_COUNT(&cpus) > 1)
      CPU_CLR(taken, &cpus);
    pthread_setaffinity_np(worker, sizeof cpus, &cpus);
  }

  void take_tasks(size_t self) {
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(self + i) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) task_(context_, index);
      }
    }
  }

  void work(size_t self) {
    const FlushSubnormals flush;
    bool is_apart = true;
    for (uint32_t seen = 0; !stopping_;) {
      if (!spin_until([&] { return job_ != seen; })) {
        place(pthread_self(), is_apart = true);
        job_.wait(seen);
      }
      if (std::exchange(is_apart, false)) place(pthread_self(), false);
      seen = job_;
      if (seen % 2 == 0) continue;
      ++joined_;
      if (job_ == seen) take_tasks(self);
      --joined_;
    }
  }

  /// Odd while a job is open.
  alignas(64) std::atomic<uint32_t> job_ = 0;
  void (*task_)(const void*, int64_t) = nullptr;
  const void* context_ = nullptr;
  std::vector<Share> shares_;
  std::atomic<bool> stopping_ = false;
  pid_t owner_ = gettid();
  std::atomic<int> owners_cpu_ = sched_getcpu();
  alignas(64) std::atomic<int> joined_ = 0;
  std::vector<std::thread> workers_;
};

std::atomic<int> cpu_sharers = 1;
std::atomic<int> quota_sharers = 1;
thread_local int chosen_threads = 0;
thread_local bool is_in_outside_task = false;
/// Made at the first op that is worth sharing.
thread_local std::unique_ptr<Pool> pool;
/// For run_pair() where the other is larger, so that a task stays with one worker and its caches.
thread_local std::unique_ptr<Pool> pair;

/// A forked child has none of the workers, so it must not even destroy the pool.
void forget_pool() {
  [[maybe_unused]] static Pool* volatile abandoned[2] = {};
  abandoned[0] = pool.release();
  abandoned[1] = pair.release();
}

Pool& started(std::unique_ptr<Pool>& own, int threads) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, forget_pool);
  if (!own) own = std::make_unique<Pool>(threads);
  return *own;
}

}  // namespace

int threads_at_hand() { return is_in_outside_task ? 1 : num_threads(); }

void run_tasks(int64_t count, void (*task)(const void*, int64_t), const void* context) {
  if (threads_at_hand() > 1) return started(pool, num_threads()).run(count, task, context);
  for (int64_t i = 0; i < count; ++i) task(context, i);
}

void run_pair(void (*task)(void*, int), void* context) {
  const std::pair call(task, context);
  const auto alone = [](const void* given, int64_t side) {
    const auto& [function, argument] = *static_cast<decltype(call)*>(given);
    is_in_outside_task = true;
    function(argument, static_cast<int>(side));
    is_in_outside_task = false;
  };
  started(num_threads() == 2 ? pool : pair, 2).run(2, alone, &call);
}

}  // namespace cpu

void detail::run_on_workers(int64_t count, const std::function<void(int64_t)>& task) {
  std::fenv_t callers{};
  std::fegetenv(&callers);
  cpu::parallel_for(count, [&](int64_t i) {
    std::fenv_t own{};
    std::fegetenv(&own);
    std::fesetenv(&callers);
    const bool was_inside = std::exchange(cpu::is_in_outside_task, true);
    task(i);
    cpu::is_in_outside_task = was_inside;
    std::fesetenv(&own);
  });
}

void detail::share_cpus(int on_same_cpus, int under_same_quota) {
  cpu::cpu_sharers = on_same_cpus;
  cpu::quota_sharers = under_same_quota;
  set_num_threads(std::min(num_threads(), available_cpus()));
}

int available_cpus() {
  return cpu::cpus_within_quota(cpu::affinity_cpus() / cpu::cpu_sharers, "/", cpu::quota_sharers);
}

void set_num_threads(int count) {
  if (count < 0 || count > cpu::kMostThreads) {
    detail::refuse("set_num_threads: the count must be from 0 to {}, not {}", cpu::kMostThreads, count);
  }
  if (count == 0) count = std::min(available_cpus(), cpu::kMostThreads);
  if (count == std::exchange(cpu::chosen_threads, count)) return;
  cpu::pool.reset();
  cpu::pair.reset();
}

int num_threads() {
  if (cpu::chosen_threads == 0) set_num_threads(0);
  return cpu::chosen_threads;
}

}  // namespace tachy
