#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <mutex>

#include <tachy/experiment/run/signals.h>

namespace tachy::experiment::detail {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};

std::atomic<int> first_signal = 0;
std::atomic<time_t> first_time = 0;

std::mutex mutex;
int watchers = 0;
std::array<struct sigaction, kSignals.size()> previous;

void note(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  if (first_signal == 0) {
    first_time = now.tv_sec;
    first_signal = signal;
  } else if (now.tv_sec - first_time > 2) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

}  // namespace

StopSignals::StopSignals() {
  const std::lock_guard lock(mutex);
  if (watchers++ > 0) return;
  first_signal = 0;
  struct sigaction action {};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && previous[i].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  const std::lock_guard lock(mutex);
  if (--watchers > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous[i], nullptr);
}

int StopSignals::received() const { return first_signal; }

}  // namespace tachy::experiment::detail
