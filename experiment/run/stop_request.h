#pragma once

#include <chrono>
#include <optional>

namespace tachy::experiment::detail {

/// A scope in which SIGINT, SIGTERM and SIGHUP are recorded and do not end the process. A second signal does
/// end it if it comes more than two seconds later; `timeout` and others send duplicates sooner than that.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// The first signal received, or 0.
  int received() const;
};

/// Whether a signal or a callback asks a run to stop. All ranks get the same answer at the same step.
class StopRequest {
 public:
  /// If `may_halt`, a callback can stop the run, so ranks all-reduce the request at every step. Otherwise
  /// they do so after each update, which may be far slower than the steps before it, and about every 20 ms.
  StopRequest(bool may_halt, bool handles_signals) : may_halt_(may_halt) {
    if (handles_signals) signals_.emplace();
  }

  void after_step(bool halt, int64_t updates);
  /// Combines the signals and halts of all ranks, which must all call it.
  void all_reduce();

  bool is_requested() const { return is_halted_ || signal_ != 0; }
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
  Clock::time_point last_reduced_ = Clock::now();
};

}  // namespace tachy::experiment::detail
