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
constexpr int kTimeLimit = 500;
constexpr double kSecondsPerStep = 0.2;
constexpr double kTopShoulderSpin = 4 * kPi;
constexpr double kTopElbowSpin = 9 * kPi;
constexpr double kGravity = 9.8;
// Each link has 1 kg and 1 m, and an inertia of 1 about its middle. These moments are about its own joint,
// and the first link's include the second's mass at the elbow.
constexpr double kFirstMoment = 1.5;
constexpr double kFirstInertia = 2.25;
constexpr double kSecondMoment = 0.5;
constexpr double kSecondInertia = 1.25;

/// The time derivative of `state`, by Lagrange's equations for a two-link arm.
AcrobotState rates(const AcrobotState& state, double motor) {
  const auto& [shoulder, elbow, shoulder_spin, elbow_spin] = state;
  // The mass matrix is [whole, coupling; coupling, kSecondInertia].
  const double reach = kSecondMoment * std::cos(elbow);
  const double whole = kFirstInertia + kSecondInertia + 2 * reach;
  const double coupling = kSecondInertia + reach;
  const double determinant = whole * kSecondInertia - coupling * coupling;

  // The torques at the joints: centrifugal and Coriolis terms, weights, and the motor.
  const double bend = kSecondMoment * std::sin(elbow);
  const double first_weight = kGravity * kFirstMoment * std::sin(shoulder);
  const double second_weight = kGravity * kSecondMoment * std::sin(shoulder + elbow);
  const double at_shoulder =
      bend * elbow_spin * (2 * shoulder_spin + elbow_spin) - first_weight - second_weight;
  const double at_elbow = motor - bend * shoulder_spin * shoulder_spin - second_weight;

  return {shoulder_spin, elbow_spin, (kSecondInertia * at_shoulder - coupling * at_elbow) / determinant,
          (whole * at_elbow - coupling * at_shoulder) / determinant};
}

/// a + scale * b, member by member.
AcrobotState add_scaled(const AcrobotState& a, double scale, const AcrobotState& b) {
  return {a.shoulder + scale * b.shoulder, a.elbow + scale * b.elbow,
          a.shoulder_spin + scale * b.shoulder_spin, a.elbow_spin + scale * b.elbow_spin};
}

/// One step of the classical fourth-order Runge-Kutta method.
AcrobotState integrate(const AcrobotState& state, double motor) {
  const AcrobotState k1 = rates(state, motor);
  const AcrobotState k2 = rates(add_scaled(state, kSecondsPerStep / 2, k1), motor);
  const AcrobotState k3 = rates(add_scaled(state, kSecondsPerStep / 2, k2), motor);
  const AcrobotState k4 = rates(add_scaled(state, kSecondsPerStep, k3), motor);
  return add_scaled(state, kSecondsPerStep / 6, add_scaled(add_scaled(add_scaled(k1, 2, k2), 2, k3), 1, k4));
}

class Acrobot final : public detail::NativeEnv {
 public:
  explicit Acrobot(std::optional<AcrobotState> start)
      : NativeEnv("Acrobot-v1", kTimeLimit,
                  Space::box({-1, -1, -1, -1, -kTopShoulderSpin, -kTopElbowSpin},
                             {1, 1, 1, 1, kTopShoulderSpin, kTopElbowSpin}),
                  Space::discrete(3)),
        start_(start) {}

 private:
  void reset_task(uint64_t seed, std::span<float> observation) override {
    RandomStream random(seed);
    // Gymnasium rounds this task's start to float, and then continues in double.
    const auto draw = [&] { return static_cast<float>(random.uniform(-0.1, 0.1)); };
    state_ = start_.value_or(AcrobotState{draw(), draw(), draw(), draw()});
    observe(observation);
  }

  Outcome step_task(std::span<const float> action, std::span<float> observation) override {
    const AcrobotState next = integrate(state_, action[0] - 1);
    state_ = {std::remainder(next.shoulder, 2 * kPi), std::remainder(next.elbow, 2 * kPi),
              std::clamp(next.shoulder_spin, -kTopShoulderSpin, kTopShoulderSpin),
              std::clamp(next.elbow_spin, -kTopElbowSpin, kTopElbowSpin)};

    const double tip_height = -std::cos(state_.shoulder) - std::cos(state_.shoulder + state_.elbow);
    const bool arrived = tip_height > 1;
    observe(observation);
    return {arrived ? 0.0 : -1.0, arrived};
  }

  void observe(std::span<float> observation) const {
    std::ranges::copy(std::array{std::cos(state_.shoulder), std::sin(state_.shoulder), std::cos(state_.elbow),
                                 std::sin(state_.elbow), state_.shoulder_spin, state_.elbow_spin},
                      observation.begin());
  }

  std::optional<AcrobotState> start_;
  AcrobotState state_;
};

}  // namespace

std::unique_ptr<Env> make_acrobot(std::optional<AcrobotState> start) {
  if (start && !std::isfinite(start->shoulder + start->elbow)) {
    tachy::detail::refuse("Acrobot-v1: the start needs finite angles, not {} and {}", start->shoulder,
                          start->elbow);
  }
  if (start &&
      !(std::abs(start->shoulder_spin) <= kTopShoulderSpin && std::abs(start->elbow_spin) <= kTopElbowSpin)) {
    tachy::detail::refuse(
        "Acrobot-v1: the start needs spins in [-4 pi, 4 pi] and [-9 pi, 9 pi], not {} and {}",
        start->shoulder_spin, start->elbow_spin);
  }
  return std::make_unique<Acrobot>(start);
}

}  // namespace tachy::rl
