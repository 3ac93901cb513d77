// Runs a compiled program. A lane is the sequence of steps that passes/lanes.cpp assigned to one thread.

#include <array>
#include <atomic>
#include <climits>
#include <exception>
#include <utility>

#include <tachy/core/compiler/lifetimes.h>
#include <tachy/kernels/cpu/float_mode.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/spin.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Step;

/// Chooses between two-lane and serial runs by timing them. It retries the slower, since the load may change.
class LaneTuner {
 public:
  bool uses_lanes() const { return prefers_lanes_ != (runs_ >= period_); }

  void add_time(double seconds) {
    const bool is_trial = runs_ >= period_;
    // The first runs of either mode fill caches and wake threads.
    if (runs_ - (is_trial ? period_ : 0) >= kWarmUp) totals_[is_trial ? 1 : 0] += seconds;
    if (++runs_ < period_ + kTrial) return;
    const bool changes = totals_[1] / (kTrial - kWarmUp) < 0.97 * totals_[0] / (period_ - kWarmUp);
    prefers_lanes_ = prefers_lanes_ != changes;
    period_ = changes ? kMinPeriod : std::min(4 * period_, kMaxPeriod);
    runs_ = 0;
    totals_ = {};
  }

 private:
  static constexpr int kWarmUp = 3;
  static constexpr int kTrial = 10;
  static constexpr int kMinPeriod = 32;
  static constexpr int kMaxPeriod = 2048;

  bool prefers_lanes_ = true;
  /// The number of runs before the next trial.
  int period_ = kMinPeriod;
  int runs_ = 0;
  std::array<double, 2> totals_{};
};

/// Runs steps that all run alone, or a stretch of steps on two lanes.
class StepRunner final : public detail::Executable {
 public:
  explicit StepRunner(std::vector<Step> steps) : steps_(std::move(steps)) {
    if (std::ranges::none_of(steps_, [](const Step& step) { return step.lane.index == 1; })) return;
    for (const Step& step : steps_) lanes_[step.lane.index].steps.push_back({step});
    for (const Step& step : steps_) {
      if (step.lane.after > 0) lanes_[1 - step.lane.index].steps[step.lane.after - 1].is_awaited = true;
    }
  }

  void run() override {
    const FlushSubnormals flush;
    if (lanes_[1].steps.empty()) return run_serially();
    const auto start = std::chrono::steady_clock::now();
    usable_threads() > 1 && tuner_.uses_lanes() ? run_lanes() : run_serially();
    tuner_.add_time(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

 private:
  /// The progress of a lane that has thrown. It exceeds any count of steps, so it ends every wait.
  static constexpr int64_t kFailed = INT64_MAX;

  struct LaneStep {
    Step step;
    /// Whether the other lane waits for this step.
    bool is_awaited = false;
  };

  struct Lane {
    alignas(128) std::vector<LaneStep> steps;
    std::exception_ptr error;
    /// The count of finished steps that the other lane sees. It carries on across runs, so that starting a
    /// run writes to no cache line of the other thread.
    alignas(128) std::atomic<int64_t> published = 0;
    alignas(128) std::atomic<bool> is_locked = false;
    alignas(128) int64_t done = 0;
  };

  void run_serially() const {
    for (const Step& step : steps_) step.kernel->run(step.operands, step.workspace);
  }

  void run_lanes() {
    parallel_for(
        2, [this](int64_t index) { run_lane(static_cast<int>(index)); }, 2);
    ++runs_;
    if (!lanes_[0].error && !lanes_[1].error) return;
    const std::exception_ptr error = lanes_[lanes_[0].error ? 0 : 1].error;
    for (Lane& lane : lanes_) {
      lane.error = nullptr;
      lane.published = lane.done = 0;
    }
    runs_ = 0;
    std::rethrow_exception(error);
  }

  bool try_lock(Lane& lane) {
    return !lane.is_locked.load(std::memory_order_relaxed) &&
           !lane.is_locked.exchange(true, std::memory_order_acquire);
  }

  void run_lane(int index) {
    wait_until([&] { return try_lock(lanes_[index]); });
    advance(index, std::ssize(lanes_[index].steps));
  }

  /// Runs a lane that this thread has locked until `count` of its steps are done, and unlocks it.
  void advance(int index, int64_t count) {
    Lane& lane = lanes_[index];
    const int64_t first = runs_ * std::ssize(lane.steps);
    try {
      for (int64_t seen = 0; lane.done < first + count;) {
        const auto& [step, is_awaited] = lane.steps[lane.done - first];
        if (step.lane.after > seen) seen = await(1 - index, step.lane.after);
        if (seen == kFailed) {
          lane.published = lane.done = kFailed;
          break;
        }
        step.kernel->run(step.operands, step.workspace);
        ++lane.done;
        if (is_awaited) lane.published.store(lane.done, std::memory_order_release);
      }
    } catch (...) {
      lane.error = std::current_exception();
      lane.published = lane.done = kFailed;
    }
    lane.is_locked.store(false, std::memory_order_release);
  }

  /// Waits until a lane has done `count` steps, and returns how many it has. Lane 0's thread runs the steps
  /// of lane 1 itself if no worker has started on them.
  int64_t await(int index, int count) {
    Lane& lane = lanes_[index];
    const int64_t first = runs_ * std::ssize(lane.steps);
    int64_t published = 0;
    wait_until([&] {
      published = lane.published.load(std::memory_order_acquire);
      if (published >= first + count) return true;
      if (index == 1 && try_lock(lane)) advance(index, count);
      return false;
    });
    return published == kFailed ? kFailed : published - first;
  }

  std::vector<Step> steps_;
  LaneTuner tuner_;
  alignas(128) int64_t runs_ = 0;
  std::array<Lane, 2> lanes_;
};

struct StretchRunner final : detail::Executable {
  void run() override {
    for (const auto& stretch : stretches) stretch->run();
  }

  std::vector<std::unique_ptr<StepRunner>> stretches;
};

}  // namespace

std::unique_ptr<detail::Executable> link_steps(std::vector<Step> steps) {
  auto runner = std::make_unique<StretchRunner>();
  const auto is_alone = [](const Step& step) { return step.lane.index == detail::kAlone; };
  for (auto begin = steps.begin(); begin != steps.end();) {
    const auto end = std::find_if(begin, steps.end(),
                                  [&](const Step& step) { return is_alone(step) != is_alone(*begin); });
    runner->stretches.push_back(std::make_unique<StepRunner>(std::vector(begin, end)));
    begin = end;
  }
  return runner;
}

}  // namespace tachy::cpu
