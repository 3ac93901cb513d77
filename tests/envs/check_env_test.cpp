#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>

#include <tachy/core/random_stream.h>
#include <tachy/rl/check_env.h>

#include "support/errors.h"

using namespace tachy::rl;

namespace {

/// A valid environment of ten steps, with a hook through which each test breaks it.
struct Walk : Env {
  using Fault = std::function<void(Walk&)>;

  Space observation_space() const override { return observations; }
  Space action_space() const override { return actions; }

  void reset(uint64_t new_seed, std::span<float> observation) override {
    seed = new_seed;
    random = tachy::RandomStream(seed);
    steps = 0;
    push = 0;
    answer(observation);
  }

  Outcome step(std::span<const float> action, std::span<float> observation) override {
    ++steps;
    push = action[0];
    answer(observation);
    return outcome;
  }

  void answer(std::span<float> observation) {
    values = {static_cast<float>(random.uniform()), std::tanh(push)};
    outcome = {.truncated = steps == 10};
    if (fault) fault(*this);
    std::ranges::copy(values, observation.data());
  }

  /// Runs at the end of each call, before `values` are written and `outcome` is returned.
  Fault fault;
  Space observations = Space::box({-1, -1}, {1, 1});
  Space actions = Space::box({-1}, {1});
  tachy::RandomStream random;
  uint64_t seed = 0;
  int steps = 0;
  float push = 0;
  std::vector<float> values;
  Outcome outcome;
};

void check_with(const Walk::Fault& fault) {
  Walk walk;
  walk.fault = fault;
  check_env(walk);
}

void check_with_at(int step, const Walk::Fault& fault) {
  check_with([&](Walk& walk) {
    if (walk.steps == step) fault(walk);
  });
}

}  // namespace

TEST_CASE("check_env passes a valid environment and gives it only valid actions") {
  for (const Space& space :
       {Space::box({2}, {3}), Space::box({-INFINITY}, {INFINITY}), Space::box({5}, {INFINITY}),
        Space::box({-INFINITY}, {-5}), Space::discrete(3), Space::discrete(1)}) {
    Walk walk;
    walk.actions = space;
    bool valid = true;
    walk.fault = [&](Walk& w) {
      valid &=
          w.steps == 0 || (std::isfinite(w.push) && space.low()[0] <= w.push && w.push <= space.high()[0]);
    };
    CHECK_NOTHROW(check_env(walk));
    CHECK(valid);
  }
}

TEST_CASE("check_env finds spaces that are empty or that change") {
  Walk blind;
  blind.observations = Space::box({}, {});
  CHECK_ERROR(check_env(blind), "observation space is empty");
  Walk idle;
  idle.actions = Space::box({}, {});
  CHECK_THROWS_AS(check_env(idle), tachy::InputError);
  CHECK_ERROR(check_env(idle), "action space is empty");
  CHECK_ERROR(check_with([](Walk& w) { w.actions = Space::discrete(2); }),
              "action space changed from Box(1) to Discrete(2)");
  CHECK_ERROR(check_with_at(7,
                            [](Walk& w) {
                              w.observations = Space::box({-2, -2}, {2, 2});
                            }),
              "observation space changed its bounds");
}

TEST_CASE("check_env finds observations with too few or too many values written") {
  const auto shorten = [](Walk& w) { w.values.pop_back(); };
  CHECK_ERROR(check_with_at(0, shorten), "check_env: reset(0) did not write dimension 1");
  CHECK_ERROR(check_with_at(10, shorten), "step 10 after reset(0) did not write dimension 1");
  CHECK_ERROR(check_with_at(3, [](Walk& w) { w.values.push_back(0); }),
              "step 3 after reset(0) wrote past the end");
}

TEST_CASE("check_env finds values that are not finite") {
  CHECK_ERROR(check_with_at(4, [](Walk& w) { w.values[1] = NAN; }),
              "dimension 1 of the observation at step 4 after reset(0) is nan");
  CHECK_ERROR(check_with_at(4, [](Walk& w) { w.values[0] = INFINITY; }), "is inf; it must be finite");
  CHECK_ERROR(check_with_at(2, [](Walk& w) { w.outcome.reward = NAN; }),
              "reward at step 2 after reset(0) is nan");
  CHECK_ERROR(check_with_at(2, [](Walk& w) { w.outcome.reward = -1e300; }), "finite as a float");
  // This fault appears only for an action exactly on its bound.
  CHECK_ERROR(check_with([](Walk& w) { w.outcome.reward = std::log(1 - w.push); }), "is -inf");
}

TEST_CASE("check_env allows an observation outside its box only on termination") {
  const auto stray = [](Walk& w) { w.values[1] = 1.5; };
  CHECK_ERROR(check_with_at(5, stray),
              "dimension 1 of the observation at step 5 after reset(0) is 1.5, outside [-1, 1]");
  CHECK_ERROR(check_with_at(10, stray), "outside");
  CHECK_NOTHROW(check_with_at(5, [&](Walk& w) {
    stray(w);
    w.outcome.terminated = true;
  }));
}

TEST_CASE("check_env requires a discrete observation to be one of the choices") {
  for (const float value : {0.5F, 3.0F}) {
    Walk walk;
    walk.observations = Space::discrete(3);
    walk.fault = [&](Walk& w) {
      w.outcome.terminated = w.steps == 2;
      w.values = {w.steps == 2 ? value : 1};
    };
    CHECK_ERROR(check_env(walk), "outside Discrete(3)");
  }
}

TEST_CASE("check_env finds randomness that is not from the seed") {
  tachy::RandomStream other;
  CHECK_ERROR(check_with_at(6, [&](Walk& w) { w.values[1] = other.uniform(); }),
              "do not repeat: at step 6 after reset(0), dimension 1");
  CHECK_ERROR(check_with_at(6, [&](Walk& w) { w.outcome.reward = other.uniform(); }),
              "do not repeat: at step 6 after reset(0), the reward");
  int episodes = 0;
  CHECK_ERROR(check_with([&](Walk& w) {
                episodes += w.steps == 0;
                w.outcome.truncated = w.steps == episodes;
              }),
              "do not repeat: at step 1 after reset(0), terminated or truncated");
  CHECK_ERROR(check_with_at(0, [&](Walk& w) { w.values[0] = w.seed == 0 ? other.uniform() : 0; }),
              "do not repeat: at reset(0)");
}

TEST_CASE("check_env finds state that survives a reset") {
  float last_push = 0;
  CHECK_ERROR(check_with([&](Walk& w) {
                if (w.steps == 0) return;
                w.outcome.reward = w.push - last_push;
                last_push = w.push;
              }),
              "state leaks from an earlier episode: at step 1");

  // This state is cleared when an episode ends, so it leaks only through a reset in mid-episode.
  int clock = 0;
  CHECK_ERROR(check_with([&](Walk& w) {
                w.outcome.reward = clock;
                clock = w.outcome.truncated ? 0 : clock + 1;
              }),
              "state leaks from an earlier episode");
}

TEST_CASE("check_env finds an episode that never ends") {
  CHECK_ERROR(check_with([](Walk& w) { w.outcome.truncated = false; }), "has not ended by step 100000");
}

TEST_CASE("check_env finds actions that do nothing") {
  CHECK_ERROR(check_with([](Walk& w) { w.values[1] = 0; }), "actions changed no observation or reward");
}

TEST_CASE("check_env finds a saved state that does not restore the episode") {
  struct Saving : Walk {
    std::string save_state() const override {
      kept = {random, steps};
      return "kept";
    }
    bool load_state(const std::string& /*state*/) override {
      if (restores_random) random = kept.first;
      steps = kept.second;
      return accepts;
    }

    mutable std::pair<tachy::RandomStream, int> kept{tachy::RandomStream(0), 0};
    bool restores_random = true;
    bool accepts = true;
  } env;
  CHECK_NOTHROW(check_env(env));
  env.restores_random = false;
  CHECK_ERROR(check_env(env), "differs after load_state(): at step 6");
  env.accepts = false;
  CHECK_ERROR(check_env(env), "load_state() refused");
}

TEST_CASE("check_env takes every kind of space, and finds a choice or a byte that is not one") {
  Walk walk;
  walk.actions = Space::dict({{"a", Space::multi_discrete({3, 2})}, {"b", Space::multi_binary(2)}});
  walk.observations = Space::dict({{"pixel", Space::bytes({1})}, {"cell", Space::multi_discrete({3})}});
  std::vector<float> shown{200, 0};
  walk.fault = [&](Walk& w) { w.values = {shown[0], shown[1] + w.push}; };
  CHECK_NOTHROW(check_env(walk));  // which also shows that the actions are whole
  shown = {0.5, 0};
  CHECK_ERROR(check_env(walk), "dimension 0 of the observation at reset(0) is 0.5, outside pixel: Bytes(1)");
  shown = {0, 1};
  CHECK_ERROR(check_env(walk), "is 3, outside cell: MultiDiscrete(3); write a whole number from 0 to 2");
}

TEST_CASE("check_env keeps to the action masks, and finds those that break a rule") {
  struct MaskedWalk : Walk {
    bool action_masks(std::span<float> mask) const override {
      std::vector<float> entries{1, 1, 1, 0, 1};
      entries[steps % 3] = 0;
      if (steps == 4) change(entries);
      std::ranges::copy(entries, mask.data());
      return !entries.empty();
    }

    std::function<void(std::vector<float>&)> change;
  };
  bool is_allowed = true;
  const auto check = [&](const std::function<void(std::vector<float>&)>& change) {
    MaskedWalk walk;
    walk.actions = Space::multi_discrete({3, 2});
    walk.change = change;
    walk.fault = [&](Walk& w) {
      is_allowed &= w.steps == 0 || static_cast<int>(w.push) != (w.steps - 1) % 3;
    };
    check_env(walk);
  };
  CHECK_NOTHROW(check([](auto&) {}));
  CHECK(is_allowed);
  CHECK_ERROR(check([](auto& mask) { mask.clear(); }), "no action mask at step 4 after reset(0)");
  CHECK_ERROR(check([](auto& mask) { mask.pop_back(); }), "did not write entry 4");
  CHECK_ERROR(check([](auto& mask) { mask.push_back(1); }), "wrote past the end");
  CHECK_ERROR(check([](auto& mask) { mask[2] = 0.5; }), "entry 2 of the action mask");
  CHECK_ERROR(check([](auto& mask) { mask[4] = 0; }), "allows no choice in dimension 1");
  int calls = 0;
  CHECK_ERROR(check([&](auto& mask) { mask[3] = ++calls > 1 ? 1 : 0; }), "the action mask was another");
}
