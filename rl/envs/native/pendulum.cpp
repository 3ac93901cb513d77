#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/envs/classic_control.h>
#include <tachy/rl/envs/native/native_env.h>

namespace tachy::rl {
namespace {

constexpr double kPi = std::numbers::pi;
constexpr int kTimeLimit = 200;
constexpr double kSecondsPerStep = 0.05;
constexpr double kTopSpeed = 8;
constexpr float kTopTorque = 2;
// The pendulum is a uniform rod of 1 kg and 1 m, hinged at one end, under a gravity of 10.
constexpr float kInverseInertia = 3;
constexpr double kGravityAcceleration = 15;

class Pendulum final : public detail::NativeEnv {
 public:
  explicit Pendulum(std::optional<PendulumState> start)
      : NativeEnv("Pendulum-v1", kTimeLimit, Space::box({-1, -1, -kTopSpeed}, {1, 1, kTopSpeed}),
                  Space::box({-kTopTorque}, {kTopTorque})),
        start_(start) {}

 private:
  void reset_task(uint64_t seed, std::span<float> observation) override {
    RandomStream random(seed);
    state_ = start_.value_or(PendulumState{random.uniform(-kPi, kPi), random.uniform(-1, 1)});
    observe(observation);
  }

  Outcome step_task(std::span<const float> action, std::span<float> observation) override {
    const float torque = std::clamp(action[0], -kTopTorque, kTopTorque);
    auto& [angle, speed] = state_;

    // Unlike fmod(), remainder() lands in [-pi, pi] whatever the sign of the angle.
    const double tilt = std::abs(angle) <= kPi ? angle : std::remainder(angle, 2 * kPi);
    const double cost = tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque;

    // The motor's term is rounded to float, as in Gymnasium; a swing would magnify the difference.
    const double acceleration = kGravityAcceleration * sine_ + kInverseInertia * torque;
    speed = std::clamp(speed + acceleration * kSecondsPerStep, -kTopSpeed, kTopSpeed);
    angle += speed * kSecondsPerStep;

    observe(observation);
    return {-cost, false};
  }

  void observe(std::span<float> observation) {
    sine_ = std::sin(state_.angle);
    std::ranges::copy(std::array{std::cos(state_.angle), sine_, state_.speed}, observation.begin());
  }

  std::optional<PendulumState> start_;
  PendulumState state_;
  /// sin(angle), cached because the observation and the next step both need it.
  double sine_ = 0;
};

}  // namespace

std::unique_ptr<Env> make_pendulum(std::optional<PendulumState> start) {
  if (start && !(std::isfinite(start->angle) && std::abs(start->speed) <= kTopSpeed)) {
    tachy::detail::refuse("Pendulum-v1: the start needs a finite angle and a speed in [-8, 8], not {} and {}",
                          start->angle, start->speed);
  }
  return std::make_unique<Pendulum>(start);
}

}  // namespace tachy::rl
