#pragma once

#include <chrono>
#include <optional>

#include <tachy/experiment/run/signals.h>

namespace tachy::experiment::detail {

/// Whether a run should stop, for a signal or at a callback's word. All ranks get the same answer at the same
/// step.
class StopRequest {
 public:
  /// Ranks vote at every step if one may `halt` at any; and else after updates, which may be far slower than
  /// the steps before them, and some tens of times a second.
  StopRequest(bool may_halt, bool takes_signals) : may_halt_(may_halt) {
    if (takes_signals) signals_.emplace();
  }

  void after_step(bool halt, int64_t updates);
  void vote_now();

  bool says_stop() const { return is_halted_ || signal_ != 0; }
  int signal() const { return signal_; }
  /// Whether a signal has reached this rank, which the others may not know yet.
  bool is_signalled() const { return signals_ && signals_->received() != 0; }

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<StopSignals> signals_;
  bool may_halt_;
  bool is_halted_ = false;
  int signal_ = 0;
  int64_t interval_ = 1;
  int64_t steps_ = 0;
  int64_t updates_ = 0;
  Clock::time_point voted_ = Clock::now();
};

}  // namespace tachy::experiment::detail
