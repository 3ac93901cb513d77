#include <algorithm>
#include <array>
#include <cmath>

#include <tachy/rl/registry.h>

#include "envs/golden.h"

using namespace tachy::rl;
using tachy::testing::golden_rows;

namespace {

const std::array<std::string, 2> kLanderIds{"LunarLander-v3", "LunarLanderContinuous-v3"};

/// The discrete or the continuous lander, with its episode so far.
class Flight {
 public:
  Flight(const std::string& id, uint64_t seed)
      : env_(make_env(id)), discrete_(env_->action_space().is_discrete()) {
    env_->reset(seed, observation);
  }

  /// Applies `choice` to the discrete form and the throttles to the continuous one.
  void step(int choice, double main, double side) {
    const std::array action{static_cast<float>(discrete_ ? choice : main), static_cast<float>(side)};
    last = env_->step({action.data(), discrete_ ? 1U : 2U}, observation);
    total += last.reward;
    ++length;
  }

  bool ended() const { return last.terminated || last.truncated; }
  bool came_to_rest() const { return last.terminated && last.reward == 100; }

  std::array<float, 8> observation{};
  Outcome last;
  double total = 0;
  int length = 0;

 private:
  std::unique_ptr<Env> env_;
  bool discrete_;
};

/// The same controller as pilot() in tests/golden/make_envs.py. It aims for `height` above the pad.
Flight piloted(const std::string& id, uint64_t seed, double height = 0) {
  Flight flight(id, seed);
  while (!flight.ended()) {
    const auto [x, y, speed_x, speed_y, angle, spin, first_leg, second_leg] = flight.observation;
    const double lean = std::clamp(0.6 * x + 1.2 * speed_x, -0.35, 0.35);
    double side = 10 * (angle - lean) + 8.0 * spin;
    double main = 12 * (0.4 * std::abs(x) - 0.15 - 0.6 * (y - height) - speed_y);
    if (first_leg != 0 || second_leg != 0) {
      main = -1;
      side = 0;
    }
    const int turn = std::abs(side) < 0.5 ? 0 : side > 0 ? 3 : 1;
    flight.step(main > std::abs(side) ? 2 : turn, main, side);
  }
  return flight;
}

/// A mean and its standard error.
struct Estimate {
  double mean;
  double error;
};

Estimate estimate(const std::vector<double>& samples) {
  const auto count = static_cast<double>(samples.size());
  double mean = 0;
  for (const double sample : samples) mean += sample / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {mean, std::sqrt(squares / (count - 1) / count)};
}

}  // namespace

TEST_CASE("the lander follows Gymnasium's in flight, given the same noise") {
  for (const std::string& id : kLanderIds) {
    for (const auto& row : golden_rows(id + ".flights")) {
      const int seed = static_cast<int>(row[0]);
      Flight flight(id, seed);
      for (int step = 1; step <= row[1]; ++step) {
        flight.step(seed == 0 ? 0 : step / seed % 4, (step * (seed + 1) % 7 - 3) * 0.4,
                    ((step / 3 + seed) % 9 - 4) * 0.3);
      }
      INFO(id, ", seed ", seed, ", step ", row[1]);
      // The tolerance allows for 50 steps of float rounding. Rewards are 100 times observations.
      for (size_t i = 0; i < 8; ++i) CHECK(std::abs(flight.observation[i] - row[3 + i]) < 2e-5);
      CHECK(std::abs(flight.total - row[2]) < 2e-3);
    }
  }
}

TEST_CASE("the lander touches down and comes to rest as Gymnasium's does, given the same noise") {
  for (const std::string& id : kLanderIds) {
    int alike = 0;
    for (const auto& row : golden_rows(id + ".landings")) {
      const Flight flight = piloted(id, static_cast<uint64_t>(row[0]));
      alike += std::abs(flight.total - row[1]) < 0.1 && flight.length == row[2] &&
               flight.came_to_rest() == (row[3] != 0);
    }
    // Rounding sends a few landings another way, even between two runs of Gymnasium (docs/environments.md).
    // With Box2D 2.4's own joints, at most one landing in twenty matches.
    INFO(id);
    CHECK(alike >= 80);
  }
}

TEST_CASE("a controller does as well on the lander as on Gymnasium's, over 1,000 independent episodes") {
  for (const std::string& id : kLanderIds) {
    std::array<std::vector<double>, 3> samples;
    for (uint64_t seed = 0; seed < 1000; ++seed) {
      const Flight flight = piloted(id, seed);
      samples[0].push_back(flight.total);
      samples[1].push_back(flight.length);
      samples[2].push_back(flight.came_to_rest());
    }
    const auto rows = golden_rows(id + ".statistics");
    const std::array<std::string, 3> names{"return", "length", "landing rate"};
    for (size_t i = 0; i < names.size(); ++i) {
      const Estimate ours = estimate(samples[i]);
      const Estimate theirs{rows[i][0], rows[i][1]};
      INFO(id, ", ", names[i], ": ", ours.mean, " +- ", ours.error, " against ", theirs.mean, " +- ",
           theirs.error);
      // Three standard errors of the difference: six such comparisons pass 98% of the time by chance.
      CHECK(std::abs(ours.mean - theirs.mean) < 3 * std::hypot(ours.error, theirs.error));
    }
  }
}

TEST_CASE("the lander terminates on a crash or an exit, and is only truncated when it hovers") {
  for (const std::string& id : kLanderIds) {
    INFO(id);
    Flight fall(id, 0);
    while (!fall.ended()) fall.step(0, 0, 0);
    CHECK(fall.last.terminated);
    CHECK(!fall.last.truncated);
    CHECK(fall.last.reward == -100);

    Flight climb(id, 0);
    while (!climb.ended()) climb.step(2, 1, 0);
    CHECK(std::abs(climb.observation[0]) >= 1);
    CHECK(climb.last.terminated);
    CHECK(climb.last.reward == -100);

    const Flight hover = piloted(id, 0, 1);
    CHECK(hover.length == 1000);
    CHECK(hover.last.truncated);
    CHECK(!hover.last.terminated);
  }
}
