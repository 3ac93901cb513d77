#include <cmath>
#include <map>
#include <set>

#include <tachy/core/random_stream.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/envs/bit_flipping.h>
#include <tachy/rl/her_replay_buffer.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// An observation is [desired, 7, achieved]. It achieves 100 * episode + step, where no two episodes of any
/// environment have one number, and desires -1.
struct Trail : rl::Env {
  rl::Space observation_space() const override {
    const rl::Space one = rl::Space::box({-1e6}, {1e6});
    return rl::Space::dict({{"desired_goal", one}, {"other", one}, {"achieved_goal", one}});
  }
  rl::Space action_space() const override { return rl::Space::discrete(2); }

  void reset(uint64_t /*seed*/, std::span<float> observation) override {
    now = 100 * ++*episodes;
    std::ranges::copy(seen(now), observation.begin());
  }
  rl::Outcome step(std::span<const float> /*action*/, std::span<float> observation) override {
    std::ranges::copy(seen(++now), observation.begin());
    const bool is_last = now % 100 == 2 + now / 100 % 4;
    if (is_last && now / 100 % 3 == 0) throw Error("abandoned");
    return {now + 2.0, is_last && now / 100 % 3 == 1, is_last && now / 100 % 3 == 2};
  }
  bool compute_reward(std::span<const float> achieved, std::span<const float> desired,
                      std::span<float> rewards) const override {
    for (size_t i = 0; i < rewards.size(); ++i) rewards[i] = achieved[i] - factor * desired[i];
    return has_reward;
  }
  bool compute_terminated(std::span<const float> achieved, std::span<const float> desired,
                          std::span<float> terminated) const override {
    for (size_t i = 0; i < terminated.size(); ++i) terminated[i] = achieved[i] == desired[i] ? 1 : 0;
    return has_terminated;
  }
  static std::vector<float> seen(int achieved) { return {-1, 7, static_cast<float>(achieved)}; }

  std::shared_ptr<int> episodes = std::make_shared<int>(0);
  int now = 0;
  float factor = 2;
  bool has_reward = true;
  bool has_terminated = true;
};

rl::ReplaySpec trail_spec(Trail& env, int64_t capacity, int64_t n_envs = 1) {
  return {.observations = env.observation_space(),
          .action_size = 1,
          .capacity = capacity,
          .n_envs = n_envs,
          .columns = {{"cost"}},
          .env = &env};
}

void add_step_to(rl::Replay& buffer, int64_t env, int achieved, bool terminated = false) {
  const std::vector<float> own{static_cast<float>(achieved)};
  buffer.add({env, Trail::seen(achieved - 1), own, own[0] + 2, Trail::seen(achieved),
              terminated ? 1.0F : 0.0F, own});
}

/// For each achieved goal, how often it came with each desired one.
std::map<int, std::map<int, int>> goal_counts(const rl::Transitions& batch) {
  std::map<int, std::map<int, int>> counts;
  const std::vector<float> rows = batch.next_obs.to_vector<float>();
  for (size_t i = 0; i < rows.size(); i += 3)
    ++counts[static_cast<int>(rows[i + 2])][static_cast<int>(rows[i])];
  return counts;
}

TEST_CASE("hindsight gives each goal that the strategy allows its share") {
  Trail env;
  for (const std::string strategy : {"future", "final", "episode"}) {
    CAPTURE(strategy);
    rl::HerReplayBuffer buffer(trail_spec(env, 9),
                               {.n_sampled_goal = 3, .goal_selection_strategy = strategy});
    for (const int achieved : {101, 102, 103, 201, 202}) add_step_to(buffer, 0, achieved, achieved == 103);
    const int total = 20'000;
    auto counts = goal_counts(buffer.sample(total, Rng(0)));
    CHECK(counts.size() == 5);
    for (const auto& [achieved, goals] : counts) {
      const int last = achieved < 200 ? 103 : 202;
      const int first = strategy == "future"  ? achieved
                        : strategy == "final" ? last
                                              : achieved / 100 * 100 + 1;
      std::map<int, double> expected{{-1, total / 5.0 * 0.25}};
      for (int goal = first; goal <= last; ++goal) expected[goal] = total / 5.0 * 0.75 / (last - first + 1);
      REQUIRE(goals.size() == expected.size());
      for (const auto& [goal, count] : goals)
        CHECK(std::abs(count - expected[goal]) < 4 * std::sqrt(expected[goal]));
    }
  }
}

TEST_CASE("hindsight changes the desired goal, the reward and the end, and nothing else") {
  for (const bool has_terminated : {true, false}) {
    Trail env;
    env.has_terminated = has_terminated;
    rl::HerReplayBuffer buffer(trail_spec(env, 9));
    for (const int achieved : {101, 102, 103}) add_step_to(buffer, 0, achieved, achieved == 103);
    buffer.end_episode(0);
    const rl::Transitions batch = buffer.sample(100, Rng(0));
    const Tensor achieved = squeeze(batch.action, 1);
    const Tensor goal = unbind(batch.obs, 1)[0];
    check_close(batch.obs, stack({goal, full({100}, 7), achieved - 1}, 1), 0);
    check_close(batch.next_obs, stack({goal, full({100}, 7), achieved}, 1), 0);
    check_close(batch.columns.at("cost"), achieved, 0);
    check_close(batch.reward, achieved - 2 * goal, 0);
    const Tensor stored = achieved == 103;
    check_close(batch.terminated,
                (has_terminated ? where(goal < 0, stored, goal == achieved) : stored).to(DType::float32), 0);
    CHECK(!batch.weight.defined());
    env.factor = NAN;
    CHECK_ERROR(buffer.sample(100, Rng(0)), "compute_reward() gave NaN");
  }
}

TEST_CASE("hindsight takes goals from all that is left of an episode, and from no other") {
  Trail env;
  for (const int64_t capacity : {1, 2, 7}) {
    rl::HerReplayBuffer buffer(trail_spec(env, capacity, 3), {.goal_selection_strategy = "episode"});
    const Rng rng(0);
    const auto draw = compile([&] { return buffer.sample(1000, rng).next_obs; });
    RandomStream random(capacity);
    std::vector<int> now{100, 200, 300};
    std::vector<int> added;
    for (int step = 0, episodes = 3; step < 60; ++step) {
      const int64_t i = std::min<int64_t>(random.integer(5), 2);
      add_step_to(buffer, i, added.emplace_back(++now[i]));
      if (random.integer(8) == 0) {
        buffer.end_episode(i);
        now[i] = 100 * ++episodes;
      }
      if (step % 7 == 0) buffer.load_state(snapshot(buffer.state()));

      std::set<std::pair<int, int>> expected;
      const std::span kept = std::span(added).last(buffer.size());
      for (const int achieved : kept) {
        for (const int goal : kept) expected.emplace(achieved, goal / 100 == achieved / 100 ? goal : -1);
        expected.emplace(achieved, -1);
      }
      std::set<std::pair<int, int>> found;
      for (const auto& [achieved, goals] : goal_counts({{}, {}, {}, draw(), {}})) {
        for (const auto& [goal, count] : goals) found.emplace(achieved, goal);
      }
      REQUIRE(found == expected);
    }
  }
}

TEST_CASE("an agent's hindsight stays within episodes that terminate, are truncated or are abandoned") {
  const Trail prototype;
  rl::Dqn agent([&] { return std::make_unique<Trail>(prototype); }, {.buffer_size = 23,
                                                                     .learning_starts = 0,
                                                                     .train_freq = 1,
                                                                     .net_arch = {4},
                                                                     .replay = "her",
                                                                     .n_envs = 2});
  agent.step();
  CHECK(agent.updates() == 1);
  int abandoned = 0;
  for (int i = 0; i < 40; ++i) {
    abandoned += error_of([&] { agent.step(); }).ends_with("abandoned") ? 1 : 0;
    for (const auto& [achieved, goals] : goal_counts(agent.buffer().sample(100, Rng(i)))) {
      for (const auto& [goal, count] : goals)
        REQUIRE((goal == -1 || (goal / 100 == achieved / 100 && goal >= achieved)));
    }
  }
  CHECK(abandoned > 3);
}

TEST_CASE("hindsight replay resumes to the bit, in mid-episode and in a ring that wraps") {
  const rl::DqnOptions options{.learning_rate = 0.01,
                               .buffer_size = 21,
                               .learning_starts = 6,
                               .batch_size = 5,
                               .train_freq = 1,
                               .net_arch = {4},
                               .replay = "her",
                               .n_envs = 2,
                               .normalize_obs = true};
  const auto make = [] { return rl::make_bit_flipping(6); };
  rl::Dqn whole(make, options);
  rl::Dqn first(make, options);
  rl::Dqn second(make, options, 1);
  whole.learn(60);
  first.learn(32);
  NamedTensors state = first.state();
  second.load_state(state);
  second.learn(28);
  CHECK(identical(second.state(), whole.state()));
  state["buffer.episodes.open"] = zeros({3}, DType::int64);
  CHECK_ERROR(second.load_state(state), "must be 2 integers");
}

TEST_CASE("what hindsight replay cannot work with is refused at construction") {
  CHECK_ERROR(rl::Dqn("CartPole-v1", {.replay = "her"}), "Box(4) has no achieved_goal");
  CHECK_ERROR(rl::Dqn("BitFlipping-v0", {.n_steps = 2, .replay = "her"}), "needs n_steps=1");
  CHECK_ERROR(rl::Dqn("BitFlipping-v0", {.replay = "her", .goal_selection_strategy = "futur"}),
              "did you mean 'future'");
  Trail env;
  rl::ReplaySpec spec = trail_spec(env, 4);
  rl::HerReplayBuffer buffer(spec);
  CHECK_ERROR(add_step_to(buffer, 1, 101), "none is number 1");
  CHECK_ERROR(buffer.sample(1, Rng(0)), "empty");
  env.has_reward = false;
  CHECK_ERROR(rl::HerReplayBuffer(spec), "compute_reward()");
  spec.observations =
      rl::Space::dict({{"achieved_goal", rl::Space::discrete(3)}, {"desired_goal", rl::Space::discrete(4)}});
  CHECK_ERROR(rl::HerReplayBuffer(spec), "of the same kind and shape");
}

}  // namespace
}  // namespace tachy::testing
