#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include <tachy/core/cuda.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/sweep/parallel_runs.h>

namespace tachy::experiment::detail {
namespace {

/// A child process's progress and result, in memory that it shares with its parent.
struct SharedStatus {
  StepCounts steps;
  bool has_ended;
  bool is_input_error;
  int signal;
  char error[2000];
};

/// Runs one task at a time, each in a forked child process.
class Worker {
 public:
  Worker() {
    void* shared =
        mmap(nullptr, sizeof(SharedStatus), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) throw std::bad_alloc();
    status_ = new (shared) SharedStatus();
  }
  ~Worker() {
    if (is_busy() && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
    munmap(status_, sizeof(SharedStatus));
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  bool is_busy() const { return child_ > 0; }
  const StepCounts& steps() const { return status_->steps; }

  void start(const std::function<int()>& task) {
    new (status_) SharedStatus();
    std::fflush(nullptr);
    const pid_t parent = getpid();
    child_ = fork();
    if (child_ < 0)
      tachy::detail::fail("cannot start another process: {}; try fewer jobs", std::strerror(errno));
    if (child_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    Progress::publish_to(status_->steps);
    const TaskResult outcome = run_task(task);
    outcome.error.copy(status_->error, sizeof status_->error - 1);
    status_->is_input_error = outcome.is_input_error;
    status_->signal = outcome.signal;
    status_->has_ended = true;
    std::fflush(nullptr);
    _exit(0);
  }

  void send(int signal) const {
    if (is_busy()) kill(child_, signal);
  }

  /// The task's result if its process has ended since the last call; otherwise nullopt.
  std::optional<TaskResult> reap() {
    int status = 0;
    if (!is_busy() || waitpid(child_, &status, WNOHANG) == 0) return std::nullopt;
    child_ = 0;
    if (status_->has_ended) return TaskResult{status_->error, status_->is_input_error, status_->signal};
    if (!WIFSIGNALED(status))
      return TaskResult{fmt::format("its process exited with status {}", WEXITSTATUS(status))};
    return TaskResult{fmt::format("its process was killed by signal {} ({}){}", WTERMSIG(status),
                                  strsignal(WTERMSIG(status)),
                                  WTERMSIG(status) == SIGKILL ? "; if memory ran out, try fewer jobs" : "")};
  }

 private:
  SharedStatus* status_;
  pid_t child_ = 0;
};

}  // namespace

TaskResult run_task(const std::function<int()>& task) {
  try {
    return {.signal = task()};
  } catch (const std::bad_alloc&) {
    return {"not enough memory", true};
  } catch (const std::exception& error) {
    return {*error.what() != 0 ? error.what() : "it failed",
            dynamic_cast<const InputError*>(&error) != nullptr};
  } catch (...) {
    return {"it threw an exception of unknown type"};
  }
}

void run_in_parallel(size_t count, int jobs, const StopSignals& signals, Progress& progress,
                     const std::function<int(size_t)>& task,
                     const std::function<void(size_t, const TaskResult&)>& on_end) {
  std::vector<Worker> workers(jobs);
  std::vector<size_t> tasks(jobs);
  int64_t steps_of_ended = 0;
  int64_t ended = 0;
  size_t next = 0;
  int signal = 0;
  while (true) {
    if (signal == 0 && signals.received() != 0) {
      signal = signals.received();
      for (const Worker& worker : workers) worker.send(signal);
    }
    for (int i = 0; i < jobs; ++i) {
      if (const std::optional<TaskResult> outcome = workers[i].reap()) {
        steps_of_ended += workers[i].steps().done;
        ended += workers[i].steps().planned > 0 ? 1 : 0;
        on_end(tasks[i], *outcome);
      }
      if (workers[i].is_busy() || next == count || signal != 0) continue;
      tasks[i] = next++;
      workers[i].start([&] {
        tachy::detail::local_rank() = {i, jobs};
        tachy::detail::share_cpus(jobs, jobs);
        return task(tasks[i]);
      });
    }
    if (std::ranges::none_of(workers, &Worker::is_busy)) return;
    // A task that has not reported its total steps yet counts as the mean of those that have.
    int64_t done = steps_of_ended, known = ended;
    auto planned = static_cast<double>(steps_of_ended);
    for (const Worker& worker : workers) {
      if (!worker.is_busy() || worker.steps().planned == 0) continue;
      done += worker.steps().done;
      planned += static_cast<double>(worker.steps().planned);
      ++known;
    }
    if (known > 0) progress.set_last_step(static_cast<int64_t>(std::min(planned / known * count, 1e18)));
    progress.update(done);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

int count_gpus_in_child() {
  Worker worker;
  worker.start([] { return static_cast<int>(cuda_status().devices.size()); });
  while (true) {
    if (const std::optional<TaskResult> outcome = worker.reap()) return outcome->signal;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace tachy::experiment::detail
