// One pool for the process. For the length of a job, a caller holds a Team: the job and the workers that
// watch for it. Workers stay in their team between jobs, so a caller that finds its last team complete takes
// no lock, and each worker gets the same rows again. Only a caller that is short of workers moves any.

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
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

struct detail::BackgroundTask::State {
  std::function<void()> function;
  int threads = num_threads();
  pid_t process = getpid();
  std::fenv_t float_mode{};
  std::exception_ptr error{};
  bool is_done = false;
};

namespace cpu {
namespace {

using Background = detail::BackgroundTask::State;

constexpr int kMaxThreads = 1024;

std::atomic<int> cpu_sharers = 1;
std::atomic<int> quota_sharers = 1;
thread_local int chosen_threads = 0;
thread_local bool is_in_job = false;
thread_local bool is_worker = false;

int cpus_of(pid_t thread) {
  return cpus_within_quota(affinity_cpus(thread) / cpu_sharers, "/", quota_sharers);
}

template <class Function>
void call_in_float_mode(const std::fenv_t& mode, const Function& function) {
  std::fenv_t previous{};
  std::fegetenv(&previous);
  std::fesetenv(&mode);
  function();
  std::fesetenv(&previous);
}

struct Team;

struct alignas(64) Worker {
  std::atomic<Team*> team = nullptr;
  /// The index of the Share that this worker starts on. The caller has index 0.
  std::atomic<int> position = 1;
  /// Set until the worker has emptied the queue of background tasks.
  std::atomic<bool> serves_queue = false;
};

struct Team {
  /// A counter that workers spin and then sleep on.
  struct Event {
    std::atomic<uint32_t> count = 0;
    std::atomic<int> sleepers = 0;

    void signal() {
      ++count;
      if (sleepers > 0) count.notify_all();
    }
  };

  /// The task indices that one thread starts on.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  /// The caller waits only for workers that have joined, so one that is asleep, busy or descheduled delays
  /// nothing: the others take its tasks.
  void run(int thread_count, int64_t count, TaskFunction function, const void* argument) {
    if (std::ssize(shares) < thread_count) shares = std::vector<Share>(thread_count);
    threads = thread_count;
    task = function;
    context = argument;
    for (int64_t i = 0; i < threads; ++i) {
      shares[i].next.store((count * i + threads - 1) / threads, std::memory_order_relaxed);
      shares[i].end = (count * (i + 1) + threads - 1) / threads;
    }
    is_open.store(true, std::memory_order_release);
    if (thread_count > 1) first_worker.signal();
    if (thread_count > 2) other_workers.signal();
    take_tasks(0);
    is_open = false;
    wait_until([&] { return joined == 0; });
  }

  void take_tasks(int position) {
    is_in_job = true;
    for (int i = 0; i < threads; ++i) {
      Share& share = shares[(position + i) % threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) task(context, index);
      }
    }
    is_in_job = false;
  }

  void wake_all() {
    first_worker.signal();
    other_workers.signal();
  }

  /// Gives a worker the caller's affinity mask, without the CPU that the caller is on if `excludes_caller`.
  /// In a virtual machine, Linux may take an idle CPU for a busy one and wake a thread on its waker's, where
  /// it then stays.
  void set_affinity(pthread_t worker, bool excludes_caller) const {
    cpu_set_t cpus;
    if (sched_getaffinity(caller.load(std::memory_order_relaxed), sizeof cpus, &cpus) != 0) return;
    if (const int cpu = callers_cpu.load(std::memory_order_relaxed);
        excludes_caller && cpu >= 0 && CPU_COUNT(&cpus) > 1)
      CPU_CLR(cpu, &cpus);
    pthread_setaffinity_np(worker, sizeof cpus, &cpus);
  }

  /// Separate events, so that a job for two threads wakes one worker.
  alignas(64) Event first_worker;
  Event other_workers;
  std::atomic<bool> is_open = false;
  int threads = 1;
  TaskFunction task = nullptr;
  const void* context = nullptr;
  std::vector<Share> shares;

  alignas(128) std::atomic<int> joined = 0;

  alignas(128) std::atomic<bool> is_held = false;
  std::atomic<pid_t> caller = 0;
  std::atomic<int> callers_cpu = -1;
  /// The length of `members`, for a caller that does not hold the pool's mutex.
  std::atomic<int> size = 0;
  std::vector<Worker*> members;
};

thread_local Team* last_team = nullptr;
thread_local pid_t thread_id = 0;

void note_caller(Team& team) {
  if (thread_id == 0) thread_id = gettid();
  team.caller.store(thread_id, std::memory_order_relaxed);
  team.callers_cpu.store(sched_getcpu(), std::memory_order_relaxed);
}

/// Never destroyed, so exit waits for no worker and destructors of statics may still run ops.
class Pool {
 public:
  static Pool& get() {
    // A forked child has none of the workers and may have a locked mutex, so it starts a new pool in place.
    static Pool* const pool = [] {
      auto* first = new Pool;
      pthread_atfork(nullptr, nullptr, [] {
        new (&get()) Pool;
        last_team = nullptr;
        thread_id = 0;
      });
      return first;
    }();
    return *pool;
  }

  void run(int threads, int64_t count, TaskFunction task, const void* context) {
    if (last_team == nullptr || last_team->is_held.exchange(true, std::memory_order_acquire))
      last_team = &hold_free_team();
    Team& team = *last_team;
    note_caller(team);
    if (team.size < threads - 1 || team.size >= num_threads()) resize(team, threads - 1);
    team.run(std::min(threads, team.size + 1), count, task, context);
    team.is_held.store(false, std::memory_order_release);
  }

  /// If every worker has a background task, the first to finish takes this one.
  void enqueue(Background& task) {
    const std::lock_guard lock(mutex_);
    note_caller(spare_);
    Worker* worker = available_in(spare_);
    if (worker == nullptr) worker = start_worker(spare_);
    for (auto team = teams_.begin(); worker == nullptr && team != teams_.end(); ++team)
      worker = available_in(*team);
    if (workers_.empty()) detail::fail("cannot start a thread for a background task");
    queue_.push_back(&task);
    if (worker == nullptr) return;
    worker->serves_queue = true;
    worker->team.load()->wake_all();
  }

  /// Returns once `task` has run, or, if `cancel`, has been taken off the queue.
  void finish(Background& task, bool cancel) {
    if (task.process != getpid()) return;
    std::unique_lock lock(mutex_);
    const bool is_dequeued = (cancel || is_worker || is_in_job) && std::erase(queue_, &task) > 0;
    if (!is_dequeued) return task_done_.wait(lock, [&] { return task.is_done; });
    if (!cancel) execute(task, lock);
  }

 private:
  Team& hold_free_team() {
    const std::lock_guard lock(mutex_);
    for (Team& team : teams_)
      if (!team.is_held.exchange(true)) return team;
    teams_.emplace_back().is_held = true;
    return teams_.back();
  }

  /// The most threads, callers included, that should run at once.
  int capacity() {
    if (cpus_ == 0) cpus_ = cpus_of(getpid());
    return std::max(cpus_, num_threads());
  }

  /// Brings a team to `wanted` workers, or as near as the jobs of other callers leave room for.
  void resize(Team& team, int wanted) {
    const std::lock_guard lock(mutex_);
    int room = capacity() - 1;
    for (const Team& other : teams_)
      if (&other != &team && other.is_held) room -= 1 + other.size;
    wanted = std::clamp(room, 0, wanted);
    while (team.size > wanted) move_worker(team, spare_);
    // A spare worker that is busy with a background task is taken only if no new one can start.
    while (team.size < wanted && spare_.size > 0 && !spare_.members.back()->serves_queue)
      move_worker(spare_, team);
    while (team.size < wanted && start_worker(team) != nullptr) continue;
    while (team.size < wanted && spare_.size > 0) move_worker(spare_, team);
    for (Team& other : teams_)
      while (team.size < wanted && !other.is_held && other.size > 0) move_worker(other, team);
  }

  /// The last member of a team that has no background task, or null.
  static Worker* available_in(const Team& team) {
    const auto found = std::find_if(team.members.rbegin(), team.members.rend(),
                                    [](const Worker* worker) { return !worker->serves_queue; });
    return found == team.members.rend() ? nullptr : *found;
  }

  static void add_worker(Worker& worker, Team& team) {
    team.members.push_back(&worker);
    worker.position = ++team.size;
    worker.team = &team;
  }

  static void move_worker(Team& from, Team& to) {
    add_worker(*from.members.back(), to);
    from.members.pop_back();
    --from.size;
    from.wake_all();
  }

  /// Null if the pool is full, or the system allows no more threads.
  Worker* start_worker(Team& team) {
    if (is_out_of_threads_ || std::ssize(workers_) >= std::max(1, capacity() - 1)) return nullptr;
    Worker& worker = workers_.emplace_back();
    // Signals belong to the program's own threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    try {
      std::thread thread([this, &worker] { work(worker); });
      team.set_affinity(thread.native_handle(), true);
      thread.detach();
      add_worker(worker, team);
    } catch (const std::system_error&) {
      workers_.pop_back();
      is_out_of_threads_ = !workers_.empty();
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return is_out_of_threads_ || workers_.empty() ? nullptr : &worker;
  }

  [[noreturn]] void work(Worker& self) {
    const FlushSubnormals flush;
    is_worker = true;
    wait_until([&] { return self.team != nullptr; });
    for (const Team* affinity_of = nullptr;;) {
      Team& team = *self.team;
      const int position = self.position;
      Team::Event& event = position == 1 ? team.first_worker : team.other_workers;
      const uint32_t seen = event.count;
      const auto is_member = [&] { return self.team == &team && self.position == position; };
      if (!is_member()) continue;
      if (std::exchange(affinity_of, &team) != &team) team.set_affinity(pthread_self(), false);
      if (self.serves_queue) serve_queue(self);
      bool has_worked = false;
      if (team.is_open) {
        ++team.joined;
        has_worked = team.is_open && position < team.threads && is_member();
        if (has_worked) team.take_tasks(position);
        --team.joined;
      }
      // The end of a job restarts the spin, so that the worker is still awake for the next one.
      if (spin_until([&] { return event.count != seen || (has_worked && !team.is_open); })) continue;
      team.set_affinity(pthread_self(), true);
      affinity_of = nullptr;
      ++event.sleepers;
      event.count.wait(seen);
      --event.sleepers;
    }
  }

  void serve_queue(Worker& self) {
    std::unique_lock lock(mutex_);
    while (!queue_.empty()) {
      Background& task = *queue_.front();
      queue_.pop_front();
      execute(task, lock);
    }
    self.serves_queue = false;
  }

  void execute(Background& task, std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    const int threads = std::exchange(chosen_threads, task.threads);
    call_in_float_mode(task.float_mode, [&] {
      try {
        task.function();
      } catch (...) {
        task.error = std::current_exception();
      }
    });
    chosen_threads = threads;
    lock.lock();
    task.is_done = true;
    task_done_.notify_all();
  }

  /// The workers that are in no caller's team.
  Team spare_;
  std::mutex mutex_;
  std::condition_variable task_done_;
  std::deque<Worker> workers_;
  std::deque<Team> teams_;
  std::deque<Background*> queue_;
  int cpus_ = 0;
  bool is_out_of_threads_ = false;
};

}  // namespace

int usable_threads() { return is_in_job ? 1 : num_threads(); }

void run_tasks(int64_t count, TaskFunction task, const void* context, int max_threads) {
  if (const int threads = std::min(usable_threads(), max_threads); threads > 1)
    return Pool::get().run(threads, count, task, context);
  for (int64_t i = 0; i < count; ++i) task(context, i);
}

}  // namespace cpu

void detail::run_on_workers(int64_t count, const std::function<void(int64_t)>& task) {
  std::fenv_t mode{};
  std::fegetenv(&mode);
  cpu::parallel_for(count, [&](int64_t i) { cpu::call_in_float_mode(mode, [&] { task(i); }); });
}

detail::BackgroundTask::BackgroundTask(std::function<void()> function) {
  auto state = std::make_unique<State>();
  state->function = std::move(function);
  std::fegetenv(&state->float_mode);
  cpu::Pool::get().enqueue(*state);
  state_.reset(state.release());
}

void detail::BackgroundTask::wait() {
  if (!valid()) return;
  cpu::Pool::get().finish(*state_, false);
  const std::unique_ptr<State> state(state_.release());
  if (!state->is_done) fail("a background task was unfinished when this process was forked");
  if (state->error) std::rethrow_exception(state->error);
}

void detail::BackgroundTask::Cancel::operator()(State* state) const {
  cpu::Pool::get().finish(*state, true);
  delete state;
}

void detail::share_cpus(int on_same_cpus, int under_same_quota) {
  cpu::cpu_sharers = on_same_cpus;
  cpu::quota_sharers = under_same_quota;
  set_num_threads(std::min(num_threads(), available_cpus()));
}

int available_cpus() { return cpu::cpus_of(0); }

void set_num_threads(int count) {
  if (count < 0 || count > cpu::kMaxThreads)
    detail::refuse("set_num_threads: the count must be from 0 to {}, not {}", cpu::kMaxThreads, count);
  cpu::chosen_threads = count == 0 ? std::min(available_cpus(), cpu::kMaxThreads) : count;
}

int num_threads() {
  if (cpu::chosen_threads == 0) set_num_threads(0);
  return cpu::chosen_threads;
}

}  // namespace tachy
