#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include <tachy/rl/envs/classic_control.h>
#include <tachy/rl/registry.h>

#include "envs/golden.h"
#include "support/errors.h"

using namespace tachy::rl;
using tachy::testing::golden_rows;

namespace {

using Row = std::vector<double>;

// The same controllers as in tests/golden/make_classic_control.py.
enum class Driver { script, feedback, lowest, highest };

float choose(const Space& actions, Driver driver, int step, double lean) {
  const double level = driver == Driver::script     ? 7 * step % 23 / 22.0
                       : driver == Driver::feedback ? lean > 0
                                                    : driver == Driver::highest;
  return static_cast<float>(actions.is_discrete() ? std::round(level * actions.high()[0]) : 2 * level - 1);
}

/// The endings and the bounds that a task's recorded episodes reached.
struct Coverage {
  bool terminated = false;
  bool truncated = false;
  /// Observations that lay on a bound: the dimension, and -1 for the lower bound or 1 for the upper.
  std::set<std::pair<size_t, int>> bounds;
};

/// Steps to each recorded step and compares it. `make` takes a row, whose first `state_size` numbers are the
/// start; `weights` are those of Driver::feedback.
Coverage follow(const std::string& id, size_t state_size, const Row& weights,
                std::unique_ptr<Env> (*make)(const Row&)) {
  Coverage coverage;
  for (const Row& row : golden_rows(id + ".episodes")) {
    const auto record = std::span(row).subspan(state_size);
    const auto driver = static_cast<Driver>(record[0]);
    const auto env = make(row);
    const Space space = env->observation_space();
    const Space actions = env->action_space();
    INFO(id, " from ", row[0], " and ", row[1], ", driver ", record[0], ", step ", record[1]);

    std::vector<float> observation(space.size());
    env->reset(0, observation);
    Outcome outcome;
    double total = 0;
    double lean = 0;
    for (int step = 1; step <= record[1]; ++step) {
      outcome = env->step(std::array{choose(actions, driver, step, lean)}, observation);
      total += outcome.reward;
      lean = std::inner_product(weights.begin(), weights.end(), observation.begin(), 0.0);
    }

    CHECK(std::abs(total - record[2]) < 1e-6);
    CHECK(outcome.terminated == (record[3] == 1));
    CHECK(outcome.truncated == (record[4] == 1));
    coverage.terminated |= outcome.terminated;
    coverage.truncated |= outcome.truncated;
    const auto expected = record.subspan(5);
    for (size_t i = 0; i < expected.size(); ++i) {
      CHECK(std::abs(observation[i] - static_cast<float>(expected[i])) < 1e-6);
      if (observation[i] == space.low()[i]) coverage.bounds.emplace(i, -1);
      if (observation[i] == space.high()[i]) coverage.bounds.emplace(i, 1);
    }
  }
  return coverage;
}

/// Both endings were reached, and both bounds of each of `dimensions`.
void check_covers(const Coverage& coverage, std::initializer_list<size_t> dimensions) {
  CHECK(coverage.terminated);
  CHECK(coverage.truncated);
  for (const size_t i : dimensions) {
    for (const int side : {-1, 1}) CHECK_MESSAGE(coverage.bounds.contains({i, side}), i, ", side ", side);
  }
}

/// One dimension of the first observations of 1,000 seeds, sorted.
Row starts(const char* id, size_t dimension) {
  const auto env = make_env(id);
  std::vector<float> observation(env->observation_space().size());
  Row values;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    env->reset(seed, observation);
    values.push_back(observation[dimension]);
  }
  std::ranges::sort(values);
  return values;
}

void check_uniform(const Row& sorted, double low, double high) {
  CHECK(std::abs(sorted.front() - low) < 0.01 * (high - low));
  CHECK(std::abs(sorted.back() - high) < 0.01 * (high - low));
  // A Kolmogorov-Smirnov test at a level of 0.001.
  const auto count = static_cast<double>(sorted.size());
  double gap = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    gap = std::max(gap, std::abs((sorted[i] - low) / (high - low) - (i + 0.5) / count));
  }
  CHECK(gap < 1.95 / std::sqrt(count));
}

}  // namespace

TEST_CASE("CartPole follows Gymnasium's trajectories") {
  const auto make = [](const Row& row) {
    return make_cart_pole(CartPoleState{row[0], row[1], row[2], row[3]});
  };
  check_covers(follow("CartPole-v1", 4, {0.1, 0.3, 4, 1}, make), {});
}

TEST_CASE("CartPoleNoVel is CartPole with both velocities shown as 0") {
  const auto whole = make_env("CartPole-v1");
  const auto partial = make_env("CartPoleNoVel-v1");
  std::vector<float> all(4);
  std::vector<float> shown(4);
  whole->reset(3, all);
  partial->reset(3, shown);
  const std::array<float, 1> right{1};
  for (bool has_ended = false; !has_ended;) {
    CHECK(shown == std::vector<float>{all[0], 0, all[2], 0});
    has_ended = whole->step(right, all).terminated;
    CHECK(partial->step(right, shown).terminated == has_ended);
  }
}

TEST_CASE("Acrobot follows Gymnasium's trajectories") {
  const auto make = [](const Row& row) { return make_acrobot(AcrobotState{row[0], row[1], row[2], row[3]}); };
  check_covers(follow("Acrobot-v1", 4, {0, 0, 0, 0, -1, 0.5}, make), {4, 5});
}

TEST_CASE("MountainCar follows Gymnasium's trajectories") {
  const auto make = [](const Row& row) { return make_mountain_car(MountainCarState{row[0], row[1]}); };
  check_covers(follow("MountainCar-v0", 2, {0, 1}, make), {0, 1});
}

TEST_CASE("MountainCarContinuous follows Gymnasium's trajectories") {
  const auto make = [](const Row& row) {
    return make_mountain_car_continuous(MountainCarState{row[0], row[1]});
  };
  check_covers(follow("MountainCarContinuous-v0", 2, {0, 1}, make), {0, 1});
}

TEST_CASE("the classic tasks have Gymnasium's spaces, and its starts from the same random numbers") {
  const std::array<std::pair<std::string, Space>, 4> tasks{
      {{"CartPole-v1", Space::discrete(2)},
       {"Acrobot-v1", Space::discrete(3)},
       {"MountainCar-v0", Space::discrete(3)},
       {"MountainCarContinuous-v0", Space::box({-1}, {1})}}};
  // The record has the largest float in place of infinity.
  const auto bounds = [](const Row& row) {
    std::vector<float> values;
    for (const double value : row) {
      values.push_back(static_cast<float>(std::abs(value) > 1e38 ? value * INFINITY : value));
    }
    return values;
  };
  for (const auto& task : tasks) {
    INFO(task.first);
    const auto env = make_env(task.first);
    const std::vector<Row> rows = golden_rows(task.first + ".resets");
    CHECK(env->action_space() == task.second);
    REQUIRE(env->observation_space() == Space::box(bounds(rows[0]), bounds(rows[1])));
    std::vector<float> observation(rows[0].size());
    for (size_t seed = 0; seed + 2 < rows.size(); ++seed) {
      env->reset(seed, observation);
      for (size_t i = 0; i < observation.size(); ++i)
        CHECK(std::abs(observation[i] - rows[seed + 2][i]) < 2e-7);
    }
  }
}

TEST_CASE("the classic tasks start uniformly in their ranges") {
  for (const size_t i : {0, 1, 2, 3}) check_uniform(starts("CartPole-v1", i), -0.05, 0.05);
  // Dimensions 1 and 3 are sines, which here are within 0.2% of their angles.
  for (const size_t i : {1, 3, 4, 5}) check_uniform(starts("Acrobot-v1", i), -0.1, 0.1);
  for (const char* id : {"MountainCar-v0", "MountainCarContinuous-v0"}) {
    check_uniform(starts(id, 0), -0.6, -0.4);
    CHECK(starts(id, 1) == Row(1000, 0));
  }
}

TEST_CASE("the classic tasks refuse an impossible start") {
  CHECK_ERROR(make_cart_pole(CartPoleState{.position = -2.5}), "position in [-2.4, 2.4]");
  CHECK_ERROR(make_cart_pole(CartPoleState{.angle = NAN}), "angle in [-pi/15, pi/15]");
  CHECK_ERROR(make_cart_pole(CartPoleState{.speed = NAN}), "a speed and a spin in [-100, 100]");
  CHECK_ERROR(make_cart_pole(CartPoleState{.spin = 1e200}), "a speed and a spin in [-100, 100]");
  CHECK_ERROR(make_acrobot(AcrobotState{.shoulder = NAN}), "finite angles");
  CHECK_ERROR(make_acrobot(AcrobotState{.elbow = INFINITY}), "finite angles");
  CHECK_ERROR(make_acrobot(AcrobotState{.shoulder_spin = 13}), "[-4 pi, 4 pi]");
  CHECK_ERROR(make_acrobot(AcrobotState{.elbow_spin = -29}), "[-9 pi, 9 pi]");
  for (const auto make : {make_mountain_car, make_mountain_car_continuous}) {
    for (const double position : {-1.3, 0.7, std::numeric_limits<double>::quiet_NaN()}) {
      CHECK_ERROR(make(MountainCarState{.position = position}), "position in [-1.2, 0.6]");
    }
    CHECK_ERROR(make(MountainCarState{.speed = -0.08}), "speed in [-0.07, 0.07]");
  }
}
