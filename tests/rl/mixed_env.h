#pragma once

#include <tachy/core/random_stream.h>
#include <tachy/rl/env.h>

namespace tachy::testing {

/// Random observations of any space, random action masks, and episodes of random lengths. It counts the
/// actions that are masked or outside their space. A step's info has its "cost", the number of the step in
/// its episode.
struct MixedEnv : rl::Env {
  MixedEnv(rl::Space observed, rl::Space taken)
      : observations(std::move(observed)), actions(std::move(taken)) {}

  rl::Space observation_space() const override { return observations; }
  rl::Space action_space() const override { return actions; }
  bool replays_on_resume() const override { return true; }

  void reset(uint64_t seed, std::span<float> observation) override {
    random = RandomStream(seed);
    count = 0;
    observe(observation);
  }

  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    for (int64_t i = 0, first = 0; i < actions.size(); first += actions.counts()[i++]) {
      if (action[i] < actions.low()[i] || action[i] > actions.high()[i]) ++outside;
      if (actions.counts()[i] > 0 && mask.at(first + static_cast<size_t>(action[i])) == 0) ++masked;
    }
    ++count;
    observe(observation);
    return {action[0], random.integer(8) == 0, count == 5};
  }

  bool action_masks(std::span<float> values) const override {
    std::ranges::copy(mask, values.begin());
    return true;
  }

  bool info(std::string_view name, std::span<float> values) const override {
    values[0] = static_cast<float>(count);
    return name == "cost";
  }

  void observe(std::span<float> observation) {
    for (int64_t i = 0; i < observations.size(); ++i)
      observation[i] = static_cast<float>(random.integer(static_cast<int64_t>(observations.high()[i]) + 1));
    mask.clear();
    for (const int64_t choices : actions.counts()) {
      const int64_t sure = choices > 0 ? random.integer(choices) : 0;
      for (int64_t k = 0; k < choices; ++k) mask.push_back(k == sure || random.integer(3) == 0 ? 1 : 0);
    }
  }

  rl::Space observations;
  rl::Space actions;
  RandomStream random{0};
  std::vector<float> mask;
  int count = 0;
  int outside = 0;
  int masked = 0;
};

inline auto mixed_envs(const rl::Space& observations, const rl::Space& actions) {
  return [=] { return std::make_unique<MixedEnv>(observations, actions); };
}

}  // namespace tachy::testing
