#include <algorithm>
#include <array>

#include <tachy/rl/check_env.h>
#include <tachy/rl/envs/bit_flipping.h>
#include <tachy/rl/registry.h>

#include "support/errors.h"

using namespace tachy::rl;

TEST_CASE("bit flipping is solved by flipping the bits that differ, and its goal functions agree") {
  const auto env = make_env("BitFlipping-v0");
  CHECK_NOTHROW(check_env(*env));
  std::array<float, 45> observation{};
  const std::span bits = std::span(observation).first(15);
  const std::span goal = std::span(observation).subspan(15, 15);
  int flips = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    env->reset(seed, observation);
    for (int i = 0; i < 15; ++i) {
      if (bits[i] == goal[i]) continue;
      ++flips;
      const Outcome outcome = env->step(std::array{static_cast<float>(i)}, observation);
      const float arrived = std::ranges::equal(bits, goal) ? 1 : 0;
      std::array<float, 3> told{};
      env->compute_reward(bits, goal, std::span(told).subspan(0, 1));
      env->compute_terminated(bits, goal, std::span(told).subspan(1, 1));
      env->info("is_success", std::span(told).subspan(2, 1));
      REQUIRE((told == std::array{arrived - 1, arrived, arrived} && outcome.reward == arrived - 1 &&
               outcome.terminated == (arrived == 1) &&
               std::ranges::equal(bits, std::span(observation).last(15))));
    }
    CHECK(std::ranges::equal(bits, goal));
  }
  CHECK(std::abs(flips - 750) < 60);  // three standard deviations
}

TEST_CASE("bit flipping never starts at its goal, and ends after a step for each bit") {
  std::array<float, 3> one{};
  for (uint64_t seed = 0; seed < 20; ++seed) {
    make_bit_flipping(1)->reset(seed, one);
    CHECK(one[0] != one[1]);
  }
  const auto env = make_bit_flipping(40);
  std::array<float, 120> observation{};
  env->reset(0, observation);
  for (int step = 1; step <= 40; ++step)
    CHECK(env->step(std::array{0.0F}, observation).truncated == (step == 40));
  CHECK_ERROR(make_bit_flipping(0), "at least 1 bit");
}
