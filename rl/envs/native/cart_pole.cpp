#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/envs/classic_control.h>
#include <tachy/rl/envs/native/native_env.h>

namespace tachy::rl {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kTimeLimit = 500;
constexpr double kSecondsPerStep = 0.02;
constexpr double kTrackEnd = 2.4;
constexpr double kSteepestLean = std::numbers::pi / 15;
/// Limit on a given start's speed and spin: far above what an episode reaches, and too low to overflow.
constexpr double kFastestStart = 100;
constexpr double kPush = 10;
constexpr double kGravity = 9.8;
// The pole is a uniform rod of 0.1 kg and 1 m, on a cart of 1 kg. Its moments are about the hinge.
constexpr double kTotalMass = 1.1;
constexpr double kPoleMoment = 0.1 / 2;
constexpr double kPoleInertia = 0.1 / 3;

bool has_failed(const CartPoleState& state) {
  return !(std::abs(state.position) <= kTrackEnd && std::abs(state.angle) <= kSteepestLean);
}

class CartPole final : public detail::NativeEnv {
 public:
  CartPole(std::optional<CartPoleState> start, bool shows_velocities)
      : NativeEnv(shows_velocities ? "CartPole-v1" : "CartPoleNoVel-v1", kTimeLimit,
                  Space::box({-2 * kTrackEnd, -kInfinity, -2 * kSteepestLean, -kInfinity},
                             {2 * kTrackEnd, kInfinity, 2 * kSteepestLean, kInfinity}),
                  Space::discrete(2)),
        start_(start),
        shows_velocities_(shows_velocities) {}

 private:
  void reset_task(uint64_t seed, std::span<float> observation) override {
    RandomStream random(seed);
    const auto draw = [&] { return random.uniform(-0.05, 0.05); };
    state_ = start_.value_or(CartPoleState{draw(), draw(), draw(), draw()});
    observe(observation);
  }

  Outcome step_task(std::span<const float> action, std::span<float> observation) override {
    auto& [position, speed, angle, spin] = state_;

    // Lagrange's equations without friction: the accelerations times the mass matrix
    // [kTotalMass, coupling; coupling, kPoleInertia] equal the force on the cart and the torque on the pole.
    const double sine = std::sin(angle);
    const double coupling = kPoleMoment * std::cos(angle);
    const double force = (action[0] == 1 ? kPush : -kPush) + kPoleMoment * spin * spin * sine;
    const double torque = kPoleMoment * kGravity * sine;
    const double determinant = kTotalMass * kPoleInertia - coupling * coupling;

    // Explicit Euler: the old speeds move the cart and the pole.
    position += kSecondsPerStep * speed;
    angle += kSecondsPerStep * spin;
    speed += kSecondsPerStep * (kPoleInertia * force - coupling * torque) / determinant;
    spin += kSecondsPerStep * (kTotalMass * torque - coupling * force) / determinant;

    observe(observation);
    return {1, has_failed(state_)};
  }

  void observe(std::span<float> observation) const {
    std::ranges::copy(std::array{state_.position, state_.speed, state_.angle, state_.spin},
                      observation.begin());
    if (!shows_velocities_) observation[1] = observation[3] = 0;
  }

  std::optional<CartPoleState> start_;
  bool shows_velocities_;
  CartPoleState state_;
};

}  // namespace

std::unique_ptr<Env> make_cart_pole(std::optional<CartPoleState> start) {
  if (start && has_failed(*start)) {
    tachy::detail::refuse(
        "CartPole-v1: the start needs a position in [-2.4, 2.4] and an angle in [-pi/15, pi/15], "
        "not {} and {}",
        start->position, start->angle);
  }
  if (start && !(std::abs(start->speed) <= kFastestStart && std::abs(start->spin) <= kFastestStart)) {
    tachy::detail::refuse("CartPole-v1: the start needs a speed and a spin in [-100, 100], not {} and {}",
                          start->speed, start->spin);
  }
  return std::make_unique<CartPole>(start, true);
}

std::unique_ptr<Env> make_cart_pole_without_velocities() {
  return std::make_unique<CartPole>(std::nullopt, false);
}

}  // namespace tachy::rl
