#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

namespace tachy::experiment::detail {

/// The steps that one process has taken, and that it is to take in all.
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

  /// Makes every Progress in this process update `counts`, which a parent process reads from shared memory.
  static void publish_to(StepCounts& counts);

  void set_last_step(int64_t step) { last_step_ = step; }
  /// Redraws if enough time has passed. It is cheap enough to call at every step.
  void update(int64_t step);
  /// Sets the text that is shown after the rate and the remaining time.
  void set_note(std::string note) { note_ = std::move(note); }
  /// Prints a line above the bar.
  void say(const std::string& line);
  /// Redraws at once.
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
