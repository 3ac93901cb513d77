#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <mutex>
#include <utility>

#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/stop_request.h>

namespace tachy::experiment::detail {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};

std::atomic<int> first_signal = 0;
std::atomic<time_t> first_time = 0;

std::mutex mutex;
int scope_count = 0;
std::array<struct sigaction, kSignals.size()> previous;

void record_signal(int signal) {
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
  if (scope_count++ > 0) return;
  first_signal = 0;
  struct sigaction action {};
  action.sa_handler = record_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && previous[i].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  const std::lock_guard lock(mutex);
  if (--scope_count > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous[i], nullptr);
}

int StopSignals::received() const { return first_signal; }

void StopRequest::after_step(bool halt, int64_t updates) {
  is_halted_ |= halt;
  const bool has_updated = std::exchange(updates_, updates) != updates;
  if (rank_count() == 1 || may_halt_ || has_updated || ++steps_ >= interval_) all_reduce();
}

void StopRequest::all_reduce() {
  using namespace std::chrono_literals;
  constexpr int64_t kMaxInterval = 256;
  signal_ = signals_ ? signals_->received() : 0;
  if (rank_count() == 1) return;
  struct RankState {
    int signal;
    bool halts;
    bool is_late;
  };
  thread_local std::vector<RankState> states(rank_count());
  const Clock::time_point now = Clock::now();
  states[this_rank()] = {signal_, is_halted_, now - std::exchange(last_reduced_, now) > 20ms};
  tachy::detail::all_gather_rows(states.data(), rank_count(), sizeof(RankState));
  signal_ = std::ranges::max(states, {}, &RankState::signal).signal;
  is_halted_ = std::ranges::any_of(states, &RankState::halts);
  interval_ = std::ranges::any_of(states, &RankState::is_late) ? (interval_ + 3) / 4
                                                               : std::min(2 * interval_, kMaxInterval);
  steps_ = 0;
}

}  // namespace tachy::experiment::detail
