#pragma once

#include <functional>
#include <memory>

#include <tachy/rl/env.h>

namespace tachy::testing {

/// Its observation is the number of steps since reset(), and each step earns 1.
struct ScriptedEnv : rl::Env {
  rl::Space observation_space() const override { return rl::Space::box({0}, {1000}); }
  rl::Space action_space() const override { return actions; }
  bool replays_on_resume() const override { return replays; }

  void reset(uint64_t seed, std::span<float> observation) override {
    seeds.push_back(seed);
    observation[0] = count = 0;
  }

  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    received.insert(received.end(), action.begin(), action.end());
    observation[0] = ++count;
    rl::Outcome outcome{1, terminates && count == length, truncates && count == length};
    if (meddle) meddle(observation[0], outcome);
    return outcome;
  }

  rl::Space actions = rl::Space::box({0, -1}, {5, 3});
  int length = 3;
  bool terminates = false;
  bool truncates = true;
  bool replays = true;
  std::function<void(float& observation, rl::Outcome& outcome)> meddle;

  int count = 0;
  std::vector<uint64_t> seeds;
  std::vector<float> received;
};

}  // namespace tachy::testing
