#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <tachy/rl/envs/classic_control.h>

#include "envs/golden.h"
#include "support/errors.h"

using namespace tachy::rl;

TEST_CASE("Pendulum follows Gymnasium's trajectories") {
  for (const auto& row : tachy::testing::golden_rows("Pendulum-v1")) {
    const auto env = make_pendulum(PendulumState{.angle = row[0], .speed = row[1]});
    std::array<float, 3> observation{};
    env->reset(0, observation);
    Outcome outcome;
    for (int step = 1; step <= row[2]; ++step) {
      outcome = env->step(std::array{static_cast<float>((7 * step % 23 - 11) * 0.23)}, observation);
    }
    INFO("from angle ", row[0], ", step ", row[2]);
    CHECK(std::abs(outcome.reward - row[3]) < 1e-7);
    for (size_t i = 0; i < 3; ++i) CHECK(std::abs(observation[i] - row[4 + i]) < 1e-6);
  }
}

TEST_CASE("Pendulum wraps a negative angle before computing its cost") {
  const auto env = make_pendulum(PendulumState{.angle = -4});
  std::array<float, 3> observation{};
  env->reset(0, observation);
  CHECK(env->step(std::array{0.0F}, observation).reward == doctest::Approx(-5.212935).epsilon(1e-6));
}

TEST_CASE("Pendulum starts at any angle, with a speed of at most 1") {
  const auto env = make_pendulum();
  std::vector<double> angles;
  std::vector<double> speeds;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    std::array<float, 3> observation{};
    env->reset(seed, observation);
    angles.push_back(std::atan2(observation[1], observation[0]) / std::numbers::pi);
    speeds.push_back(observation[2]);
  }
  for (const auto& values : {angles, speeds}) {
    CHECK(std::ranges::min(values) == doctest::Approx(-1).epsilon(0.01));
    CHECK(std::ranges::max(values) == doctest::Approx(1).epsilon(0.01));
  }
}

TEST_CASE("Pendulum is truncated at step 200 and never terminates") {
  const auto env = make_pendulum();
  std::array<float, 3> observation{};
  for (const uint64_t seed : {0, 1}) {
    env->reset(seed, observation);
    for (int step = 1; step <= 200; ++step) {
      const Outcome outcome = env->step(std::array{1.0F}, observation);
      CHECK(!outcome.terminated);
      CHECK(outcome.truncated == (step == 200));
    }
  }
}

TEST_CASE("Pendulum refuses an impossible start") {
  CHECK_ERROR(make_pendulum(PendulumState{.angle = NAN}), "finite angle");
  CHECK_ERROR(make_pendulum(PendulumState{.speed = 9}), "speed in [-8, 8]");
}
