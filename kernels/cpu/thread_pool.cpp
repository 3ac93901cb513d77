#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/kernels/cpu/float_mode.h>
#include <tachy/kernels/cpu/system.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy {
namespace cpu {
namespace {

constexpr int kMostThreads = 1024;
/// Long enough to bridge the small ops between two large ones, and short against a time slice.
constexpr std::chrono::microseconds kSpinTime{200};

void relax() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Whether `ready` came true within kSpinTime. It gives way to any other thread that wants this CPU.
template <class Condition>
bool spin_until(const Condition& ready) {
  const auto start = std::chrono::steady_clock::now();
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() - start < kSpinTime);
  return false;
}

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
      for (int i = 1; i < threads; ++i) workers_.emplace_back([this, i] { work(i); });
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
    while (!spin_until([&] { return joined_ == 0; })) std::this_thread::sleep_for(kSpinTime / 4);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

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
    for (uint32_t seen = 0; !stopping_;) {
      if (!spin_until([&] { return job_ != seen; })) job_.wait(seen);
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
  alignas(64) std::atomic<int> joined_ = 0;
  std::vector<std::thread> workers_;
};

std::atomic<int> cpu_sharers = 1;
std::atomic<int> quota_sharers = 1;
thread_local int chosen_threads = 0;
thread_local bool is_in_outside_task = false;
/// Made at the first op that is worth sharing.
thread_local std::unique_ptr<Pool> pool;

/// A forked child has none of the workers, so it must not even destroy the pool.
void forget_pool() {
  [[maybe_unused]] static Pool* volatile abandoned = nullptr;
  abandoned = pool.release();
}

}  // namespace

void run_tasks(int64_t count, void (*task)(const void*, int64_t), const void* context) {
  if (num_threads() == 1 || is_in_outside_task) {
    for (int64_t i = 0; i < count; ++i) task(context, i);
    return;
  }
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, forget_pool);
  if (!pool) pool = std::make_unique<Pool>(num_threads());
  pool->run(count, task, context);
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
  if (count != std::exchange(cpu::chosen_threads, count)) cpu::pool.reset();
}

int num_threads() {
  if (cpu::chosen_threads == 0) set_num_threads(0);
  return cpu::chosen_threads;
}

}  // namespace tachy
