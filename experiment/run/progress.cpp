#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include <tachy/experiment/run/progress.h>

namespace tachy::experiment::detail {
namespace {

using namespace std::chrono_literals;

constexpr const char* kClearLine = "\r\033[K";

StepCounts* shared_counts = nullptr;

bool stderr_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

/// Ignores write errors, since a closed or full stderr should not stop training.
void print(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

Progress::Progress(int64_t first_step, int64_t last_step, bool quiet)
    : first_step_(first_step), last_step_(last_step), quiet_(quiet), on_terminal_(stderr_is_terminal()) {}

Progress::~Progress() {
  if (bar_is_drawn_) print("\n");
}

void Progress::publish_to(StepCounts& counts) { shared_counts = &counts; }

void Progress::update(int64_t step) {
  if (shared_counts != nullptr) {
    shared_counts->done.store(step - first_step_, std::memory_order_relaxed);
    shared_counts->planned.store(last_step_ - first_step_, std::memory_order_relaxed);
  }
  if (!quiet_ && Clock::now() - shown_ >= (on_terminal_ ? 100ms : 5000ms)) show(step);
}

void Progress::say(const std::string& line) {
  if (quiet_) return;
  print((bar_is_drawn_ ? kClearLine : "") + line + '\n');
  bar_is_drawn_ = false;
}

void Progress::show(int64_t step) {
  if (quiet_ || step == first_step_) return;
  shown_ = Clock::now();
  const double rate =
      static_cast<double>(step - first_step_) / std::chrono::duration<double>(shown_ - start_).count();
  const std::string status =
      fmt::format("{}/{}  {:.{}f} steps/s  {} left  {}", step, last_step_, rate, rate < 10 ? 2 : 0,
                  clock_time(static_cast<double>(last_step_ - step) / rate), note_);
  if (!on_terminal_) return print("step " + status + '\n');

  const int room = terminal_width() - 1;
  const int cells = std::clamp(room - 66, 5, 40);
  const auto filled = static_cast<int>(cells * (static_cast<double>(step) / static_cast<double>(last_step_)));
  print(kClearLine + fmt::format("[{:<{}}] {}", std::string(filled, '#'), cells, status).substr(0, room));
  bar_is_drawn_ = true;
}

}  // namespace tachy::experiment::detail
