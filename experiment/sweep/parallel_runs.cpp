#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <thread>

#include <tachy/core/cuda.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/sweep/parallel_runs.h>

namespace tachy::experiment::detail {
namespace {

/// What a child leaves for its parent.
struct Mailbox {
  StepCounts steps;
  bool has_ended;
  bool is_refusal;
  int signal;
  char error[2000];
};

/// The place of one process at a time.
class Slot {
 public:
  Slot() {
    void* shared = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) throw std::bad_alloc();
    mailbox_ = new (shared) Mailbox();
  }
  ~Slot() {
    if (is_busy() && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
    munmap(mailbox_, sizeof(Mailbox));
  }
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;

  bool is_busy() const { return child_ > 0; }
  const StepCounts& steps() const { return mailbox_->steps; }

  void start(const std::function<int()>& task) {
    new (mailbox_) Mailbox();
    std::fflush(nullptr);
    const pid_t parent = getpid();
    child_ = fork();
    if (child_ < 0)
      tachy::detail::fail("cannot start another process: {}; try fewer jobs", std::strerror(errno));
    if (child_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    Progress::publish_to(mailbox_->steps);
    const Ending ending = attempt(task);
    ending.error.copy(mailbox_->error, sizeof mailbox_->error - 1);
    mailbox_->is_refusal = ending.is_refusal;
    mailbox_->signal = ending.signal;
    mailbox_->has_ended = true;
    std::fflush(nullptr);
    _exit(0);
  }

  void send(int signal) const {
    if (is_busy()) kill(child_, signal);
  }

  /// Nothing unless its process has just ended.
  std::optional<Ending> reap() {
    int status = 0;
    if (!is_busy() || waitpid(child_, &status, WNOHANG) == 0) return std::nullopt;
    child_ = 0;
    if (mailbox_->has_ended) return Ending{mailbox_->error, mailbox_->is_refusal, mailbox_->signal};
    if (!WIFSIGNALED(status))
      return Ending{fmt::format("its process left with status {}", WEXITSTATUS(status))};
    return Ending{fmt::format("its process died of signal {} ({}){}", WTERMSIG(status),
                              strsignal(WTERMSIG(status)),
                              WTERMSIG(status) == SIGKILL ? "; if memory ran out, try fewer jobs" : "")};
  }

 private:
  Mailbox* mailbox_;
  pid_t child_ = 0;
};

}  // namespace

Ending attempt(const std::function<int()>& task) {
  try {
    return {.signal = task()};
  } catch (const std::bad_alloc&) {
    return {"not enough memory", true};
  } catch (const std::exception& error) {
    return {*error.what() != 0 ? error.what() : "it failed",
            dynamic_cast<const InputError*>(&error) != nullptr};
  } catch (...) {
    return {"it threw something that is no std::exception"};
  }
}

void run_in_parallel(size_t count, int jobs, const StopSignals& signals, Progress& progress,
                     const std::function<int(size_t)>& task,
                     const std::function<void(size_t, const Ending&)>& on_end) {
  std::vector<Slot> slots(jobs);
  std::vector<size_t> tasks(jobs);
  // By task. Those that have not said are taken to be as long as the rest.
  std::vector<int64_t> done(count);
  std::vector<int64_t> planned(count, -1);
  size_t next = 0;
  int signal = 0;
  while (true) {
    if (signal == 0 && signals.received() != 0) {
      signal = signals.received();
      for (const Slot& slot : slots) slot.send(signal);
    }
    for (int i = 0; i < jobs; ++i) {
      const bool was_busy = slots[i].is_busy();
      const std::optional<Ending> ending = slots[i].reap();
      if (was_busy && slots[i].steps().planned > 0) {
        done[tasks[i]] = slots[i].steps().done;
        planned[tasks[i]] = ending ? slots[i].steps().done : slots[i].steps().planned;
      }
      if (ending) on_end(tasks[i], *ending);
      if (slots[i].is_busy() || next == count || signal != 0) continue;
      tasks[i] = next++;
      slots[i].start([&] {
        tachy::detail::seat() = {i, jobs};
        tachy::detail::share_cpus(jobs, jobs);
        return task(tasks[i]);
      });
    }
    if (std::ranges::none_of(slots, &Slot::is_busy)) return;
    int64_t all_done = 0;
    double all_planned = 0;
    int64_t known = 0;
    for (size_t i = 0; i < next; ++i) {
      all_done += done[i];
      all_planned += static_cast<double>(std::max<int64_t>(planned[i], 0));
      known += planned[i] >= 0 ? 1 : 0;
    }
    if (known > 0) progress.set_last_step(static_cast<int64_t>(std::min(all_planned / known * count, 1e18)));
    progress.update(all_done);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

int count_gpus_apart() {
  Slot slot;
  slot.start([] { return static_cast<int>(cuda_status().devices.size()); });
  while (true) {
    if (const std::optional<Ending> ending = slot.reap()) return ending->signal;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace tachy::experiment::detail
