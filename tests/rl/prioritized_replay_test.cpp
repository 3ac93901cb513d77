#include <cmath>
#include <numeric>

#include <tachy/core/random_stream.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/prioritized_replay_buffer.h>
#include <tachy/rl/replay/sum_tree.h>
#include <tachy/rl/sac.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// A transition's reward is its number.
struct Numbered : rl::PrioritizedReplayBuffer {
  Numbered(int64_t rows, int64_t count, const rl::PrioritizedOptions& options)
      : PrioritizedReplayBuffer({rl::Space::box({0}, {1}), 1, rows}, options) {
    while (added() < count) add_next();
  }

  void add_next() {
    const std::vector<float> zero{0};
    add(zero, zero, static_cast<float>(added()), zero, false);
  }
  /// One update, in which transition i has the error `errors[i]`.
  void give(const std::vector<float>& errors) {
    prepare(1000, 0);
    set_priorities(take(Tensor::from(errors), sample(1000, Rng(0)).reward.to(DType::int64)));
  }
  Tensor priorities() const { return state().at("priorities"); }
};

TEST_CASE("a sum tree finds what a running sum finds, as it grows and changes") {
  rl::detail::SumTree tree;
  std::vector<double> numbers;
  RandomStream random(0);
  for (int64_t size = 1; size <= 70; ++size) {
    const std::vector<int64_t> changed{size - 1, random.integer(size), random.integer(size)};
    std::vector<float> values;
    numbers.resize(size);
    for (const int64_t position : changed) numbers[position] = values.emplace_back(1 + random.integer(3));
    tree.set(changed, values);

    std::vector<int64_t> expected;
    for (int64_t i = 0; i < size; ++i) expected.insert(expected.end(), static_cast<size_t>(numbers[i]), i);
    REQUIRE(tree.total() == expected.size());
    expected.push_back(size - 1);  // for a target that rounding has brought to the total
    std::vector<double> targets(expected.size());
    std::iota(targets.begin(), targets.end(), 0);
    std::vector<int64_t> found(expected.size());
    tree.find(targets, found);
    REQUIRE(found == expected);
  }
}

TEST_CASE("prioritised samples have the paper's frequencies and weights") {
  Numbered buffer(8, 5, {.prioritized_replay_alpha = 0.5, .prioritized_replay_eps = 1});
  buffer.give({0, -3, 8, 15, 99});
  const std::vector<double> priorities{1, 2, 3, 4, 10};
  const Rng rng(1);
  const auto draw = compile([&] {
    const rl::Transitions batch = buffer.sample(2000, rng);
    return std::pair(batch.reward, batch.weight);
  });
  for (const auto& [progress, beta] : {std::pair(0.0, 0.4), std::pair(0.5, 0.7), std::pair(1.0, 1.0)}) {
    buffer.prepare(2000, progress);
    const auto [numbers, weights] = draw();
    for (int i = 0; i < 5; ++i) {
      const Tensor is_it = (numbers == i).to(DType::float32);
      const double probability = priorities[i] / 20;
      CHECK(std::abs(sum(is_it).item<double>() - 2000 * probability) <= 1);
      check_close(max(weights * is_it), {std::pow(5 * probability, -beta) / std::pow(5 * 0.05, -beta)}, 1e-5);
    }
  }
}

TEST_CASE("batches of one are drawn by priority too") {
  Numbered buffer(2, 2, {.prioritized_replay_alpha = 1});
  buffer.give({1, 3});
  buffer.prepare(1, 0);
  const Rng rng(1);
  const auto draw = compile([&] { return buffer.sample(1, rng).reward; });
  double seconds = 0;
  for (int i = 0; i < 2000; ++i) seconds += draw().item<double>();
  CHECK(std::abs(seconds / 2000 - 0.75) < 0.03);  // three standard deviations
}

TEST_CASE("a new transition has the greatest priority so far, and not that of the one it overwrites") {
  Numbered buffer(3, 2, {.prioritized_replay_alpha = 1, .prioritized_replay_eps = 1});
  check_close(buffer.priorities(), {1, 1});
  buffer.give({1, 6});
  buffer.add_next();
  check_close(buffer.priorities(), {2, 7, 7});
  buffer.give({0, NAN, 2});
  buffer.add_next();
  check_close(buffer.priorities(), {7, 7, 3});
  buffer.prepare(1000, 0);  // an update that fails gives no priorities
  check_close(buffer.priorities(), {7, 7, 3});
  CHECK_ERROR(buffer.set_priorities(zeros({7})), "that prepare() announced");

  NamedTensors state = buffer.state();
  state["priorities"] = zeros({3});
  CHECK_ERROR(buffer.load_state(state), "3 positive numbers");
  state.erase("priorities");
  CHECK_ERROR(buffer.load_state(state), "'priorities' is missing");
}

/// Its TD errors are the rewards, and it learns nothing.
struct RewardsAsErrors : rl::Sac {
  explicit RewardsAsErrors(bool gives)
      : Sac("Pendulum-v1",
            {.learning_starts = 4, .batch_size = 64, .net_arch = {4}, .replay = "prioritized"}),
        gives_errors(gives) {}

  Tensor update(const rl::Transitions& batch) override {
    if (!gives_errors) return zeros({3});
    const Tensor loss = td_loss(batch, {0.5 * batch.reward, -1.5 * batch.reward}, zeros_like(batch.reward));
    return stack({loss, mean(2.5 * batch.weight * square(batch.reward)), min(batch.weight)});
  }

  bool gives_errors;
};

TEST_CASE("an agent weighs its loss and gives its errors as priorities, or is refused") {
  RewardsAsErrors agent(true);
  agent.learn(8);
  const auto& buffer = dynamic_cast<const rl::ReplayBuffer&>(agent.buffer());
  const Tensor rewards = buffer.at(arange(8).to(DType::int64)).reward;
  check_close(buffer.state().at("priorities"), pow(abs(rewards) + 1e-6, 0.6), 1e-5);
  const std::map<std::string, double> metrics = agent.latest_metrics();
  CHECK(metrics.at("critic_loss") == doctest::Approx(metrics.at("actor_loss")));
  CHECK(metrics.at("ent_coef") < 1);

  RewardsAsErrors silent(false);
  CHECK_ERROR(silent.learn(8), "td_loss() or weighted_loss()");
  CHECK(silent.updates() == 0);
}

TEST_CASE("prioritised replay resumes to the bit, in a ring that wraps") {
  const rl::DqnOptions options{.learning_rate = 0.01,
                               .buffer_size = 21,
                               .learning_starts = 6,
                               .batch_size = 5,
                               .train_freq = 1,
                               .gradient_steps = 2,
                               .net_arch = {4},
                               .n_steps = 2,
                               .replay = "prioritized",
                               .n_envs = 2,
                               .normalize_obs = true,
                               .schedule_steps = 60};
  rl::Dqn whole("CartPole-v1", options);
  rl::Dqn first("CartPole-v1", options);
  rl::Dqn second("CartPole-v1", options, 1);
  whole.learn(60);
  first.learn(30);
  second.load_state(first.state());
  second.learn(30);
  CHECK(identical(second.state(), whole.state()));
}

TEST_CASE("options of one replay are refused with another") {
  CHECK_ERROR(rl::Sac("Pendulum-v1", {.replay = "prioritised"}), "did you mean 'prioritized'");
  CHECK_ERROR(rl::Sac("Pendulum-v1", {.prioritized_replay_alpha = 1}),
              "prioritized_replay_alpha is for replay='prioritized', not uniform");
  CHECK_ERROR(rl::Sac("Pendulum-v1", {.replay = "prioritized", .n_sampled_goal = 2}),
              "n_sampled_goal is for replay='her'");
  CHECK_ERROR(rl::Sac("Pendulum-v1", {.replay = "prioritized", .prioritized_replay_beta0 = 2}),
              "prioritized_replay_beta0");
  const rl::ReplayMaker own = [](const rl::ReplaySpec& spec) {
    return std::make_unique<rl::ReplayBuffer>(spec);
  };
  CHECK_ERROR(rl::Sac("Pendulum-v1", {.replay = "her", .make_replay = own}), "not both");
}

}  // namespace
}  // namespace tachy::testing
