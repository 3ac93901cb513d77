// Agents, evaluation and checkpoints on a VectorEnv, against the same environments one by one.

#include <algorithm>

#include <tachy/tachy.h>

#include "support/errors.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

/// Its seed decides its length, of 2 to 5 steps. It shows the steps left, and masks their number modulo 3.
struct Countdown final : Env {
  Space observation_space() const override { return Space::box({0}, {5}); }
  Space action_space() const override { return Space::discrete(3); }

  void reset(uint64_t seed, std::span<float> observation) override {
    left = 2 + static_cast<int>(seed % 4);
    observation[0] = static_cast<float>(left);
  }

  Outcome step(std::span<const float> action, std::span<float> observation) override {
    if (left == 0 || static_cast<int>(action[0]) == left % 3) throw std::logic_error("a forbidden step");
    observation[0] = static_cast<float>(--left);
    return {1, left == 0};
  }

  bool info(std::string_view name, std::span<float> values) const override {
    if (name != "action_mask") return false;
    for (int i = 0; i < 3; ++i) values[i] = i == left % 3 ? 0 : 1;
    return true;
  }
  std::string save_state() const override { return std::to_string(left); }
  bool load_state(const std::string& state) override { return left = std::stoi(state), true; }

  int left = 0;
};

/// With `in_rounds`, no episode begins until all have ended.
struct Countdowns final : VectorEnv {
  explicit Countdowns(int64_t count, bool rounds = false) : envs(count), in_rounds(rounds) {}

  int64_t size() const override { return std::ssize(envs); }
  Space observation_space() const override { return envs[0].observation_space(); }
  Space action_space() const override { return envs[0].action_space(); }

  void reset(std::span<const uint8_t> which, std::span<const uint64_t> seeds,
             const EnvArrays& arrays) override {
    const bool is_over = std::ranges::count(which, 0) == std::ranges::count(arrays.waiting, 1);
    const uint64_t seed = seeds[std::ranges::find(which, 1) - which.begin()];
    for (int64_t i = 0; i < size(); ++i) {
      if (which[i] == 0 && arrays.waiting[i] == 0) continue;
      arrays.waiting[i] = in_rounds && !is_over ? 1 : 0;
      if (arrays.waiting[i] == 0)
        envs[i].reset(in_rounds ? seed % 4 + i : seeds[i], arrays.observations.subspan(i, 1));
    }
  }

  void step(std::span<const float> actions, const EnvArrays& arrays) override {
    for (int64_t i = 0; i < size(); ++i) {
      if (arrays.waiting[i] != 0) continue;
      const Outcome outcome = envs[i].step(actions.subspan(i, 1), arrays.observations.subspan(i, 1));
      arrays.rewards[i] = outcome.reward;
      arrays.terminated[i] = outcome.terminated ? 1 : 0;
      ++transitions;
    }
    if (meddle) meddle(arrays);
  }

  bool info(int64_t env, std::string_view name, std::span<float> values) const override {
    return envs[env].info(name, values);
  }
  std::string save_state(int64_t env) const override { return saves ? envs[env].save_state() : ""; }
  bool load_state(int64_t env, const std::string& state) override { return envs[env].load_state(state); }

  std::vector<Countdown> envs;
  bool in_rounds;
  bool saves = true;
  int64_t transitions = 0;
  std::function<void(const EnvArrays&)> meddle;
};

Countdowns& countdowns_of(const Agent& agent) { return dynamic_cast<Countdowns&>(agent.vector_env()); }

PpoOptions ppo_on_countdowns(const std::string& recurrent = "none") {
  PpoOptions options;
  options.n_envs = 4;
  options.n_steps = options.batch_size = 8;
  options.n_epochs = 1;
  options.net_arch = {4};
  options.action_masks = true;
  options.recurrent = recurrent;
  if (recurrent != "none") options.lstm_hidden_size = 2;
  return options;
}

void check_equal_states(const Agent& first, const Agent& second) {
  const NamedTensors theirs = second.state();
  CHECK(first.state().size() == theirs.size());
  for (const auto& [name, tensor] : first.state()) {
    CAPTURE(name);
    CHECK(tensor.to(DType::float64).to_vector<double>() ==
          theirs.at(name).to(DType::float64).to_vector<double>());
  }
}

TEST_CASE("a VectorEnv, or several, trains to the same state as its environments one by one") {
  Ppo singles([] { return std::make_unique<Countdown>(); }, ppo_on_countdowns());
  Ppo whole(std::make_unique<Countdowns>(4), ppo_on_countdowns());
  Ppo pieces([](int64_t count) { return std::make_unique<Countdowns>(std::min<int64_t>(count, 3)); },
             ppo_on_countdowns());
  for (Ppo* agent : {&singles, &whole, &pieces}) agent->learn(44);
  CHECK(whole.updates() > 0);
  check_equal_states(singles, whole);
  check_equal_states(singles, pieces);
  CHECK(pieces.vector_env(2).size() == 3);
  CHECK(pieces.vector_env(3).size() == 1);
  CHECK_ERROR(whole.env(), "part of a VectorEnv");
}

TEST_CASE("a waiting environment gives no transition") {
  DqnOptions options;
  options.n_envs = 3;
  options.buffer_size = options.learning_starts = 99;
  options.net_arch = {4};
  options.action_masks = true;
  Dqn agent(std::make_unique<Countdowns>(3, true), options);
  agent.learn(60);
  const Tensor rows = agent.state().at("buffer.rows");
  CHECK(rows.size(0) == countdowns_of(agent).transitions);
  CHECK(rows.size(0) < 55);
  for (int64_t i = 0; i < rows.size(0); ++i) {  // observation, mask, action, reward, next observation
    const std::vector<float> row = rows[i].to_vector<float>();
    CHECK(row[6] == row[0] - 1);
    CHECK(row[1 + static_cast<int>(row[0]) % 3] == 0);
  }
  CHECK(agent.latest_metrics().at("ep_len_mean") == agent.latest_metrics().at("ep_rew_mean"));
}

TEST_CASE("an update sees no step of a waiting environment, with memory or without") {
  struct Watcher final : OnPolicyAgent {
    Watcher(EnvSource source, const PpoOptions& o) : OnPolicyAgent(std::move(source), o, {}, 0, {}) {}
    void update(const Rollout& rollout) override {
      const std::vector<float> rows = rollout.obs.to_vector<float>();
      const int64_t width = rollout.obs.size(-1);
      const int64_t length = rollout.obs.rank() == 3 ? rollout.obs.size(1) : 1;
      for (int64_t i = 0; i < rollout.value.numel(); ++i, ++seen) {
        CHECK(rows[i * width] > 0);
        // In a sequence, a step follows the one before or has the flag of an episode's start.
        if (i % length > 0 && rows[i * width + 4] == 0) CHECK(rows[i * width] == rows[(i - 1) * width] - 1);
      }
    }
    int64_t seen = 0;
  };
  for (const char* recurrent : {"none", "gru"}) {
    Watcher agent(std::make_unique<Countdowns>(4, true), ppo_on_countdowns(recurrent));
    agent.learn(96);
    CHECK(agent.seen == 96);
    CHECK(countdowns_of(agent).transitions < 80);
  }
}

TEST_CASE("a VectorEnv resumes at any step, or else starts new episodes in all its environments") {
  const auto make = [](int64_t count) { return std::make_unique<Countdowns>(count, true); };
  Ppo whole(make, ppo_on_countdowns());
  std::vector<NamedTensors> saved;
  while (whole.steps() < 28) {
    whole.step();
    saved.push_back(snapshot(whole.state()));
  }
  whole.learn(12);
  CHECK(
      std::ranges::any_of(saved, [](const NamedTensors& state) { return state.contains("envs.0.waiting"); }));
  Ppo resumed(make, ppo_on_countdowns());
  for (const NamedTensors& state : saved) {
    resumed.load_state(state);
    resumed.learn(40 - resumed.steps());
    check_equal_states(whole, resumed);
  }
  CHECK(resumed.episode_restarts().empty());

  countdowns_of(whole).saves = false;
  resumed.load_state(snapshot(whole.state()));
  resumed.learn(8);
  CHECK(resumed.episode_restarts() == std::vector<int64_t>{40});
}

TEST_CASE("evaluation on a VectorEnv counts the first episodes to begin") {
  const Ppo agent(std::make_unique<Countdowns>(4), ppo_on_countdowns());
  Countdowns rounds(4, true);  // each round has one episode of each length
  CHECK(evaluate(agent.policy(), rounds, {.episodes = 8}).mean() == 3.5);
  Countdowns batch(16);
  std::vector<Countdown> singles(3);
  const Evaluation first = evaluate(agent.policy(), {&singles[0], &singles[1], &singles[2]}, {.episodes = 3});
  CHECK(evaluate(agent.policy(), batch, {.episodes = 3}).returns == first.returns);
  CHECK(evaluate(agent.policy(), rounds, {.episodes = 6, .max_episode_steps = 2}).returns ==
        std::vector(6, 2.0));
}

TEST_CASE("a VectorEnv that does not fit, or breaks its contract, is refused") {
  CHECK_ERROR(Ppo(std::make_unique<Countdowns>(3), ppo_on_countdowns()), "the vector environment's size, 3");
  CHECK_ERROR(Ppo([](int64_t) { return std::make_unique<Countdowns>(3); }, ppo_on_countdowns()),
              "batches of 3, so n_envs must be a multiple of that, not 4");
  CHECK_ERROR(Ppo([](int64_t) { return std::make_unique<Countdowns>(0); }), "at least 1, not 0");
  CHECK_ERROR(Ppo("CartPole-v1", ppo_on_countdowns()), "no action_masks()");

  Ppo agent(std::make_unique<Countdowns>(4), ppo_on_countdowns());
  countdowns_of(agent).meddle = [](const EnvArrays& arrays) { arrays.waiting[1] = 1; };
  CHECK_ERROR(agent.step(), "environment 1, its step 1: step() set `waiting`");
  countdowns_of(agent).meddle = [](const EnvArrays& arrays) { arrays.observations[2] = NAN; };
  CHECK_ERROR(agent.step(), "environment 2, its step 1: the environment's observation is NaN");
  CHECK(agent.steps() == 0);
  countdowns_of(agent).meddle = nullptr;
  agent.learn(8);
  CHECK(agent.steps() == 8);
}

}  // namespace
}  // namespace tachy::testing
