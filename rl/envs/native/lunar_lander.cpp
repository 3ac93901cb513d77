#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include <tachy/rl/envs/lunar_lander.h>
#include <tachy/rl/envs/native/lander_world.h>
#include <tachy/rl/envs/native/native_env.h>

namespace tachy::rl {
namespace {

using detail::LanderWorld;
using detail::Throttle;

constexpr float kTwoPi = 2 * std::numbers::pi_v<float>;
constexpr int kTimeLimit = 1000;
constexpr double kMainFuelCost = 0.3;
constexpr double kSideFuelCost = 0.03;
constexpr double kEndReward = 100;

enum class Controls { discrete, continuous };

Throttle throttle_of(Controls controls, std::span<const float> action) {
  if (controls == Controls::discrete) {
    constexpr std::array<Throttle, 4> kChoices{{{}, {.side = -1}, {.main = 1}, {.side = 1}}};
    return kChoices[static_cast<size_t>(action[0])];
  }
  // No engine runs below half power.
  const double main = std::min(action[0], 1.0F);
  const double side = std::clamp(action[1], -1.0F, 1.0F);
  return {.main = main > 0 ? (1 + main) / 2 : 0, .side = std::abs(side) > 0.5 ? side : 0};
}

/// The potential for reward shaping: highest at rest and upright on the pad. A step earns its increase.
double potential(const LanderWorld::Readings& readings) {
  const auto [x, y, speed_x, speed_y, angle, spin, first_leg, second_leg] = readings;
  const double distance = std::sqrt(x * x + y * y);
  const double speed = std::sqrt(speed_x * speed_x + speed_y * speed_y);
  return 10 * (first_leg + second_leg) - 100 * (distance + speed + std::abs(angle));
}

class LunarLander final : public detail::NativeEnv {
 public:
  LunarLander(std::string_view id, Controls controls)
      : NativeEnv(
            id, kTimeLimit,
            Space::box({-2.5, -2.5, -10, -10, -kTwoPi, -10, 0, 0}, {2.5, 2.5, 10, 10, kTwoPi, 10, 1, 1}),
            controls == Controls::discrete ? Space::discrete(4) : Space::box({-1, -1}, {1, 1})),
        controls_(controls) {}

 private:
  void reset_task(uint64_t seed, std::span<float> observation) override {
    // Box2D's order of contacts depends on a world's history, so only a new world replays exactly.
    world_ = std::make_unique<LanderWorld>(seed);
    world_->advance({});
    const LanderWorld::Readings readings = world_->readings();
    potential_ = potential(readings);
    std::ranges::copy(readings, observation.begin());
  }

  Outcome step_task(std::span<const float> action, std::span<float> observation) override {
    const Throttle throttle = throttle_of(controls_, action);
    world_->advance(throttle);
    const LanderWorld::Readings readings = world_->readings();
    std::ranges::copy(readings, observation.begin());

    if (world_->at_rest()) return {kEndReward, true};
    if (world_->crashed() || std::abs(readings[0]) >= 1) return {-kEndReward, true};
    const double before = std::exchange(potential_, potential(readings));
    const double fuel = kMainFuelCost * throttle.main + kSideFuelCost * std::abs(throttle.side);
    return {potential_ - before - fuel, false};
  }

  Controls controls_;
  std::unique_ptr<LanderWorld> world_;
  double potential_ = 0;
};

}  // namespace

std::unique_ptr<Env> make_lunar_lander() {
  return std::make_unique<LunarLander>("LunarLander-v3", Controls::discrete);
}

std::unique_ptr<Env> make_lunar_lander_continuous() {
  return std::make_unique<LunarLander>("LunarLanderContinuous-v3", Controls::continuous);
}

}  // namespace tachy::rl
