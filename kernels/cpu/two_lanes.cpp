#include <array>
#include <atomic>
#include <climits>
#include <exception>
#include <utility>

#include <tachy/kernels/cpu/float_mode.h>
#include <tachy/kernels/cpu/spin.h>
#include <tachy/kernels/cpu/thread_pool.h>
#include <tachy/kernels/cpu/two_lanes.h>

namespace tachy::cpu {
namespace {

using detail::Step;

/// Keeps to the faster of two ways, and tries the other now and then: the machine and its load decide.
class Race {
 public:
  bool takes_lanes() const { return prefers_lanes_ != (runs_ >= stay_); }

  void note(double seconds) {
    const bool is_trial = runs_ >= stay_;
    // The first runs of either way fill caches and wake threads.
    if (runs_ - (is_trial ? stay_ : 0) >= kWarmUp) totals_[is_trial ? 1 : 0] += seconds;
    if (++runs_ < stay_ + kTrial) return;
    const bool changes = totals_[1] / (kTrial - kWarmUp) < 0.97 * totals_[0] / (stay_ - kWarmUp);
    prefers_lanes_ = prefers_lanes_ != changes;
    stay_ = changes ? kShortestStay : std::min(4 * stay_, kLongestStay);
    runs_ = 0;
    totals_ = {};
  }

 private:
  static constexpr int kWarmUp = 3;
  static constexpr int kTrial = 10;
  static constexpr int kShortestStay = 32;
  static constexpr int kLongestStay = 2048;

  bool prefers_lanes_ = true;
  int stay_ = kShortestStay;
  int runs_ = 0;
  std::array<double, 2> totals_{};
};

class TwoLanes final : public detail::Executable {
 public:
  explicit TwoLanes(std::vector<Step> steps) : steps_(std::move(steps)) {
    for (const Step& step : steps_) lanes_[step.lane.side].stops.push_back({step});
    for (const Step& step : steps_) {
      if (step.lane.after > 0) lanes_[1 - step.lane.side].stops[step.lane.after - 1].is_awaited = true;
    }
  }

  void run() override {
    const FlushSubnormals flush;
    const auto start = std::chrono::steady_clock::now();
    if (threads_at_hand() > 1 && race_.takes_lanes()) {
      run_lanes();
    } else {
      for (const Step& step : steps_) step.kernel->run(step.operands, step.workspace);
    }
    race_.note(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

 private:
  /// Beyond any count of steps, so that it ends every wait.
  static constexpr int64_t kFailed = INT64_MAX;

  struct Stop {
    Step step;
    bool is_awaited = false;
  };

  struct Lane {
    alignas(128) std::vector<Stop> stops;
    std::exception_ptr error;
    /// Counts go on from run to run, so that no thread need write to the other's lines to start one.
    alignas(128) std::atomic<int64_t> announced = 0;
    alignas(128) std::atomic<bool> is_taken = false;
    alignas(128) int64_t done = 0;
  };

  void run_lanes() {
    parallel_for(
        2, [this](int64_t side) { run_lane(static_cast<int>(side)); }, 2);
    ++runs_;
    if (!lanes_[0].error && !lanes_[1].error) return;
    const std::exception_ptr error = lanes_[lanes_[0].error ? 0 : 1].error;
    for (Lane& lane : lanes_) {
      lane.error = nullptr;
      lane.announced = lane.done = 0;
    }
    runs_ = 0;
    std::rethrow_exception(error);
  }

  bool try_to_take(Lane& lane) {
    return !lane.is_taken.load(std::memory_order_relaxed) &&
           !lane.is_taken.exchange(true, std::memory_order_acquire);
  }

  void run_lane(int side) {
    wait_until([&] { return try_to_take(lanes_[side]); });
    advance(side, std::ssize(lanes_[side].stops));
  }

  /// Runs a lane that this thread has taken up to so many steps, and lets it go.
  void advance(int side, int64_t count) {
    Lane& lane = lanes_[side];
    const int64_t first = runs_ * std::ssize(lane.stops);
    try {
      for (int64_t seen = 0; lane.done < first + count;) {
        const auto& [step, is_awaited] = lane.stops[lane.done - first];
        if (step.lane.after > seen) seen = await(1 - side, step.lane.after);
        if (seen == kFailed) {
          lane.announced = lane.done = kFailed;
          break;
        }
        step.kernel->run(step.operands, step.workspace);
        ++lane.done;
        if (is_awaited) lane.announced.store(lane.done, std::memory_order_release);
      }
    } catch (...) {
      lane.error = std::current_exception();
      lane.announced = lane.done = kFailed;
    }
    lane.is_taken.store(false, std::memory_order_release);
  }

  /// The steps that a lane has done, once they are `count`. The first does the work of a worker that is late.
  int64_t await(int side, int count) {
    Lane& lane = lanes_[side];
    const int64_t first = runs_ * std::ssize(lane.stops);
    int64_t announced = 0;
    wait_until([&] {
      announced = lane.announced.load(std::memory_order_acquire);
      if (announced >= first + count) return true;
      if (side == 1 && try_to_take(lane)) advance(side, count);
      return false;
    });
    return announced == kFailed ? kFailed : announced - first;
  }

  std::vector<Step> steps_;
  Race race_;
  alignas(128) int64_t runs_ = 0;
  std::array<Lane, 2> lanes_;
};

}  // namespace

std::unique_ptr<detail::Executable> link_lanes(std::vector<Step> steps) {
  return std::make_unique<TwoLanes>(std::move(steps));
}

}  // namespace tachy::cpu
