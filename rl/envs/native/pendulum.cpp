#include <algorithm>
#include <cmath>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/envs/classic_control.h>
#include <tachy/rl/envs/native/episode_guard.h>

namespace tachy::rl {
namespace {

constexpr double kPi = std::numbers::pi;
constexpr int kTimeLimit = 200;
constexpr double kSecondsPerStep = 0.05;
constexpr double kTopSpeed = 8;
constexpr float kTopTorque = 2;
// For a uniform rod of 1 kg and 1 m, hinged at one end, under a gravity of 10.
constexpr float kInverseInertia = 3;
constexpr double kGravityAcceleration = 15;

class Pendulum final : public Env {
 public:
  explicit Pendulum(std::optional<PendulumState> start) : start_(start) {}

  Space observation_space() const override { return Space::box({-1, -1, -kTopSpeed}, {1, 1, kTopSpeed}); }
  Space action_space() const override { return Space::box({-kTopTorque}, {kTopTorque}); }

  bool replays_on_resume() const override { return true; }

  void reset(uint64_t seed, std::span<float> observation) override {
    guard_.start(observation);
    RandomStream random(seed);
    state_ = start_.value_or(PendulumState{random.uniform(-kPi, kPi), random.uniform(-1, 1)});
    observe(observation);
  }

  Outcome step(std::span<const float> action, std::span<float> observation) override {
    guard_.check_step(action, observation);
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
    return guard_.finish_step(-cost, false);
  }

 private:
  void observe(std::span<float> observation) {
    sine_ = std::sin(state_.angle);
    observation[0] = static_cast<float>(std::cos(state_.angle));
    observation[1] = static_cast<float>(sine_);
    observation[2] = static_cast<float>(state_.speed);
  }

  detail::EpisodeGuard guard_{"Pendulum-v1", observation_space(), action_space(), kTimeLimit};
  std::optional<PendulumState> start_;
  PendulumState state_;
  /// Of the angle; the observation and the next step both need it.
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
