#pragma once

namespace tachy::experiment::detail {

/// While any of these lives, SIGINT, SIGTERM and SIGHUP are noted and do not end the process. Another one
/// that comes more than two seconds later does; sooner than that it is an echo, as `timeout` sends.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// The first that came, or 0.
  int received() const;
};

}  // namespace tachy::experiment::detail
