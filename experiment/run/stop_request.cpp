#include <algorithm>
#include <utility>

#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/stop_request.h>

namespace tachy::experiment::detail {

void StopRequest::after_step(bool halt, int64_t updates) {
  is_halted_ |= halt;
  const bool has_updated = std::exchange(updates_, updates) != updates;
  if (rank_count() == 1 || may_halt_ || has_updated || ++steps_ >= interval_) vote_now();
}

void StopRequest::vote_now() {
  using namespace std::chrono_literals;
  constexpr int64_t kLongestInterval = 256;
  signal_ = signals_ ? signals_->received() : 0;
  if (rank_count() == 1) return;
  struct Ballot {
    int signal;
    bool halts;
    bool is_late;
  };
  thread_local std::vector<Ballot> ballots(rank_count());
  const Clock::time_point now = Clock::now();
  ballots[this_rank()] = {signal_, is_halted_, now - std::exchange(voted_, now) > 20ms};
  tachy::detail::gather_rows(ballots.data(), rank_count(), sizeof(Ballot));
  signal_ = std::ranges::max(ballots, {}, &Ballot::signal).signal;
  is_halted_ = std::ranges::any_of(ballots, &Ballot::halts);
  interval_ = std::ranges::any_of(ballots, &Ballot::is_late) ? (interval_ + 3) / 4
                                                             : std::min(2 * interval_, kLongestInterval);
  steps_ = 0;
}

}  // namespace tachy::experiment::detail
