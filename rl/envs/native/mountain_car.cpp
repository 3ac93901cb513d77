#include <algorithm>
#include <cmath>
#include <string_view>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/envs/classic_control.h>
#include <tachy/rl/envs/native/native_env.h>

namespace tachy::rl {
namespace {

constexpr double kLeftWall = -1.2;
constexpr double kRightEnd = 0.6;
constexpr double kTopSpeed = 0.07;
constexpr double kGravity = 0.0025;

// The differences between the two tasks. `Real` is the type in which Gymnasium keeps the task's state.

struct Discrete {
  using Real = double;
  static constexpr std::string_view kId = "MountainCar-v0";
  static constexpr int kTimeLimit = 200;
  static constexpr Real kGoal = 0.5;
  static constexpr Real kEngine = 0.001;

  static Space actions() { return Space::discrete(3); }
  static Real throttle(float action) { return action - 1; }
  static double reward(double /*throttle*/, bool /*arrived*/) { return -1; }
};

struct Continuous {
  using Real = float;
  static constexpr std::string_view kId = "MountainCarContinuous-v0";
  static constexpr int kTimeLimit = 999;
  static constexpr Real kGoal = 0.45F;
  static constexpr Real kEngine = 0.0015F;

  static Space actions() { return Space::box({-1}, {1}); }
  static Real throttle(float action) { return std::clamp(action, -1.0F, 1.0F); }
  static double reward(double throttle, bool arrived) {
    return (arrived ? 100 : 0) - throttle * throttle * 0.1;
  }
};

template <class Task>
class MountainCar final : public detail::NativeEnv {
 public:
  explicit MountainCar(std::optional<MountainCarState> start)
      : NativeEnv(Task::kId, Task::kTimeLimit, Space::box({kLeftWall, -kTopSpeed}, {kRightEnd, kTopSpeed}),
                  Task::actions()),
        start_(start) {
    if (start && !(kLeftWall <= start->position && start->position <= kRightEnd &&
                   std::abs(start->speed) <= kTopSpeed)) {
      tachy::detail::refuse(
          "{}: the start needs a position in [-1.2, 0.6] and a speed in [-0.07, 0.07], not {} and {}",
          Task::kId, start->position, start->speed);
    }
  }

 private:
  using Real = typename Task::Real;

  void reset_task(uint64_t seed, std::span<float> observation) override {
    const MountainCarState start =
        start_.value_or(MountainCarState{RandomStream(seed).uniform(-0.6, -0.4), 0});
    position_ = static_cast<Real>(start.position);
    speed_ = static_cast<Real>(start.speed);
    observe(observation);
  }

  Outcome step_task(std::span<const float> action, std::span<float> observation) override {
    const Real throttle = Task::throttle(action[0]);

    // The hills have the shape of sin(3 * position). Both tasks take the slope's cosine in double.
    const auto pull = static_cast<Real>(kGravity * std::cos(static_cast<double>(3 * position_)));
    speed_ = std::clamp<Real>(speed_ + (Task::kEngine * throttle - pull), -kTopSpeed, kTopSpeed);
    position_ = std::clamp<Real>(position_ + speed_, kLeftWall, kRightEnd);
    if (position_ == static_cast<Real>(kLeftWall) && speed_ < 0) speed_ = 0;

    const bool arrived = position_ >= Task::kGoal && speed_ >= 0;
    observe(observation);
    return {Task::reward(throttle, arrived), arrived};
  }

  void observe(std::span<float> observation) const {
    observation[0] = static_cast<float>(position_);
    observation[1] = static_cast<float>(speed_);
  }

  std::optional<MountainCarState> start_;
  Real position_ = 0;
  Real speed_ = 0;
};

}  // namespace

std::unique_ptr<Env> make_mountain_car(std::optional<MountainCarState> start) {
  return std::make_unique<MountainCar<Discrete>>(start);
}

std::unique_ptr<Env> make_mountain_car_continuous(std::optional<MountainCarState> start) {
  return std::make_unique<MountainCar<Continuous>>(start);
}

}  // namespace tachy::rl
