#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

namespace tachy::experiment::detail {

/// Of one process's share of a run.
struct StepCounts {
  std::atomic<int64_t> done;
  std::atomic<int64_t> planned;
};

/// Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere.
class Progress {
 public:
  Progress(int64_t first_step, int64_t last_step, bool quiet);
  /// Leaves the cursor on a fresh line.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Has every Progress of this process keep `counts` up to date, for another process to show.
  static void publish_to(StepCounts& counts);

  void set_last_step(int64_t step) { last_step_ = step; }
  /// Cheap enough for every step.
  void update(int64_t step);
  /// What follows the rate and the time left.
  void set_note(std::string note) { note_ = std::move(note); }
  /// A line of its own, above the bar.
  void say(const std::string& line);
  /// Shows the step, however recent the last one shown.
  void show(int64_t step);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t first_step_;
  int64_t last_step_;
  bool quiet_;
  bool on_terminal_;
  bool bar_is_drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
  std::string note_;
};

}  // namespace tachy::experiment::detail
