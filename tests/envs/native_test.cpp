// Tests that apply to every native environment.
#include <array>
#include <bit>
#include <cmath>

#include <tachy/core/random_stream.h>
#include <tachy/rl/check_env.h>
#include <tachy/rl/registry.h>

#include "support/errors.h"

using namespace tachy::rl;

namespace {

const std::array<std::string, 7> kIds{"Acrobot-v1",     "CartPole-v1",
                                      "LunarLander-v3", "LunarLanderContinuous-v3",
                                      "MountainCar-v0", "MountainCarContinuous-v0",
                                      "Pendulum-v1"};

/// The bits of every observation and reward of an episode in which `choose` fills in the actions.
template <class Choose>
std::vector<uint64_t> record(Env& env, uint64_t seed, Choose choose) {
  std::vector<float> observation(env.observation_space().size());
  std::vector<float> action(env.action_space().size());
  std::vector<uint64_t> bits;
  env.reset(seed, observation);
  for (Outcome outcome; !outcome.terminated && !outcome.truncated;) {
    for (float& value : action) value = choose();
    outcome = env.step(action, observation);
    for (const float value : observation) bits.push_back(std::bit_cast<uint32_t>(value));
    bits.push_back(std::bit_cast<uint64_t>(outcome.reward));
  }
  return bits;
}

std::vector<uint64_t> record_random(Env& env, uint64_t seed) {
  tachy::RandomStream random(99);
  const int64_t choices = env.action_space().count();
  return record(env, seed, [&] { return choices > 0 ? random.integer(choices) : random.uniform(-1, 1); });
}

}  // namespace

TEST_CASE("native environments pass check_env") {
  for (const std::string& id : kIds) CHECK_NOTHROW(check_env(*make_env(id)));
}

TEST_CASE("a seed and actions replay bit for bit, in a new environment or a used one") {
  for (const std::string& id : kIds) {
    const auto used = make_env(id);
    std::vector<uint64_t> previous;
    for (uint64_t seed = 0; seed < 10; ++seed) {
      const std::vector<uint64_t> episode = record_random(*used, seed);
      CHECK(episode == record_random(*make_env(id), seed));
      CHECK(episode != previous);
      previous = episode;
    }
  }
}

TEST_CASE("actions beyond the bounds are clipped") {
  for (const char* id : {"Pendulum-v1", "LunarLanderContinuous-v3", "MountainCarContinuous-v0"}) {
    const auto env = make_env(id);
    const float bound = env->action_space().high()[0];
    for (const float beyond : {3.0F, -3.0F, INFINITY, -INFINITY}) {
      CHECK(record(*env, 0, [&] { return beyond; }) ==
            record(*env, 0, [&] { return std::copysign(bound, beyond); }));
    }
  }
}

TEST_CASE("invalid calls are rejected") {
  for (const std::string& id : kIds) {
    const auto env = make_env(id);
    std::vector<float> observation(env->observation_space().size());
    std::vector<float> action(env->action_space().size());
    std::vector<float> wrong(5);
    CHECK_ERROR(env->reset(0, wrong), id + ": the observation must have size");
    CHECK_ERROR(env->step(action, observation), "before reset()");
    env->reset(0, observation);
    CHECK_ERROR(env->step(wrong, observation), "the action must have size");
    CHECK_ERROR(env->step({}, observation), "not 0");
    CHECK_ERROR(env->step(action, wrong), "the observation must have size");
    action.back() = NAN;
    CHECK_THROWS_AS(env->step(action, observation), tachy::InputError);
    CHECK_ERROR(env->step(action, observation), "of the action is NaN");
    action.back() = 0;
    record_random(*env, 0);
    CHECK_ERROR(env->step(action, observation), "the episode has ended");
  }
}

TEST_CASE("an invalid choice is refused and changes nothing") {
  const auto env = make_env("LunarLander-v3");
  std::array<float, 8> expected{};
  env->reset(0, expected);
  env->step(std::array{2.0F}, expected);

  std::array<float, 8> observation{};
  env->reset(0, observation);
  for (const float choice : {-1.0F, 4.0F, 1.5F, INFINITY}) {
    CHECK_ERROR(env->step(std::array{choice}, observation), "whole number from 0 to 3");
  }
  env->step(std::array{2.0F}, observation);
  CHECK(observation == expected);
}
