// Bugs that other libraries have shipped, each checked against a result worked out by hand.

#include <cfloat>
#include <cmath>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include <tachy/rl/agents/advantages.h>
#include <tachy/tachy.h>

#include "rl/overwrite.h"
#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

EnvSource scripted(const ScriptedEnv& script) {
  return [script] { return std::make_unique<ScriptedEnv>(script); };
}

ScriptedEnv ending_by(bool terminates, bool truncates, int length) {
  ScriptedEnv script;
  script.length = length;
  script.terminates = terminates;
  script.truncates = truncates;
  return script;
}

/// Keeps its rollout, and learns nothing.
struct Spy : Ppo {
  using Ppo::Ppo;
  void update(const Rollout& given) override { rollout = given; }

  std::optional<Rollout> rollout;
};

constexpr std::tuple<bool, bool, double> kEndings[] = {{false, true, 10}, {true, false, 1}, {true, true, 1}};

// The last observation, 1, is worth 10, and the one after a reset, 0, is worth 100.
TEST_CASE("no algorithm takes a time limit as terminal") {
  for (const auto& [terminates, truncates, target] : kEndings) {
    ScriptedEnv script = ending_by(terminates, truncates, 1);
    Spy spy(scripted(script), {.n_steps = 2, .gamma = 0.9, .net_arch = {}});
    overwrite(spy, {{"critic.layers.0.weight", full({1, 1}, -90)}, {"critic.layers.0.bias", full({1}, 100)}});
    spy.learn(2);
    check_close(spy.rollout->returns, {target, target}, 1e-5);

    const NamedTensors critic{{"targets.q1.layers.0.weight", Tensor::from({-90, 0, 0}, {1, 3})},
                              {"targets.q1.layers.0.bias", full({1}, 100)},
                              {"critics.q1.layers.0.weight", zeros({1, 3})},
                              {"critics.q1.layers.0.bias", zeros({1})}};
    Td3 td3(scripted(script), {.gamma = 0.9, .net_arch = {}, .n_critics = 1});
    Ddpg ddpg(scripted(script), {.gamma = 0.9, .net_arch = {}});
    for (OffPolicyAgent* agent : std::initializer_list<OffPolicyAgent*>{&td3, &ddpg}) {
      agent->learn(5);
      overwrite(*agent, critic);
      check_close(sqrt(agent->update(agent->buffer().sample(4, Rng(0)))[0]), {target});
    }

    script.actions = Space::discrete(1);
    Dqn dqn(scripted(script), {.gamma = 0.9, .net_arch = {}});
    dqn.learn(5);
    overwrite(dqn, {{"target.layers.0.weight", full({1, 1}, -90)},
                    {"target.layers.0.bias", full({1}, 100)},
                    {"actor.layers.0.bias", zeros({1})}});
    check_close(dqn.update(dqn.buffer().sample(4, Rng(0)))[0], {target - 0.5});  // Huber's loss
  }
}

TEST_CASE("GAE is not off by one, and keeps environments apart") {
  const auto advantages = [](float last_value) {
    const std::vector<rl::detail::ValuedStep> steps{{1, 1, 2, false},         {0, 0, 0, false},
                                                    {2, 2, last_value, true}, {0, 0, 0, false},
                                                    {3, 3, 4, false},         {1, 0, 0, false}};
    return Tensor::from(rl::detail::generalized_advantages(steps, 2, 0.9, 0.8), {3, 2});
  };
  check_close(advantages(0), {1.8, 0.5184, 0, 0.72, 3.6, 1});
  check_close(transpose(advantages(10))[0], {8.28, 9, 3.6});

  // Through the agent's loop, with the observation as its own value: 0, 1, 2 and then 3 at the time limit.
  Spy spy(scripted({}), {.n_steps = 4, .gae_lambda = 0.8, .gamma = 0.9, .net_arch = {}, .n_envs = 2});
  overwrite(spy, {{"critic.layers.0.weight", ones({1, 1})}});
  spy.learn(8);
  check_close(transpose(reshape(spy.rollout->advantage, {4, 2}))[1],
              {1.9 + 0.72 * (1.8 + 0.72 * 1.7), 1.8 + 0.72 * 1.7, 1.7, 1.9});
}

TEST_CASE("n-step returns stop at an episode's end, with the discount that is left") {
  for (const bool terminates : {false, true}) {
    Ddpg agent(scripted(ending_by(terminates, true, 4)),
               {.gamma = 0.5, .net_arch = {}, .n_steps = 3, .n_envs = 2});
    agent.learn(12);
    REQUIRE(agent.buffer().size() == 8);
    const Transitions batch = agent.buffer().sample(64, Rng(0));
    const Tensor start = flatten(batch.obs).to(DType::int64);
    check_close(batch.reward, take(Tensor::from({1.75, 1.75, 1.5, 1}), start));
    check_close(flatten(batch.next_obs), take(Tensor::from({3, 4, 4, 4}), start));
    check_close(1 - batch.terminated,
                take(terminates ? Tensor::from({0.25, 0, 0, 0}) : Tensor::from({0.25, 0.25, 0.5, 1}), start));
  }
}

TEST_CASE("PPO keeps the action that it sampled, and the environment gets it clipped") {
  ScriptedEnv script;
  script.actions = Space::box({-1}, {1});
  Spy spy(scripted(script), {.n_steps = 200, .net_arch = {}});
  spy.learn(200);
  const Rollout& rollout = *spy.rollout;
  CHECK(max(rollout.action).item<float>() > 2);
  check_close(Tensor::from(dynamic_cast<ScriptedEnv&>(spy.env()).received),
              flatten(clamp(rollout.action, -1, 1)), 0);
  check_close(exp(spy.policy().distribution(rollout.obs).log_prob(rollout.action) - rollout.log_prob),
              ones({200}), 1e-5);
}

TEST_CASE(
    "the first ratio is 1 with dropout and batch norm too, and a critic's batch norm never gets one row") {
  struct Noisy : nn::Module {
    Noisy(const NetworkSpec& spec, const Rng& rng)
        : norm(add_module("norm", nn::BatchNorm(spec.inputs()))),
          dropout(add_module("dropout", nn::Dropout(0.5, rng))),
          head(add_module("head", nn::Linear(spec.inputs(), spec.outputs, rng))) {}
    Tensor operator()(const Tensor& x) const { return head(dropout(norm(x))); }
    nn::BatchNorm norm;
    nn::Dropout dropout;
    nn::Linear head;
  };
  const NetworkMaker noisy = [](const NetworkSpec& spec, const Rng& rng) { return Noisy(spec, rng); };
  Ppo agent("Pendulum-v1",
            {.n_steps = 65, .n_epochs = 1, .target_kl = 1e-9, .actor = noisy, .critic = noisy});
  agent.learn(65);
  CHECK(agent.updates() == 1);
}

TEST_CASE("nothing reaches across a step that another environment's error has lost") {
  const auto stumble = [](Agent& agent) {
    agent.learn(2);
    auto& meddle = dynamic_cast<ScriptedEnv&>(agent.env(1)).meddle;
    meddle = [](float&, Outcome&) { throw Error("no"); };
    CHECK_ERROR(agent.step(), "no");
    meddle = {};
    agent.step();
  };
  Ddpg ddpg(scripted(ending_by(false, true, 9)), {.net_arch = {}, .n_steps = 2, .n_envs = 2});
  stumble(ddpg);
  check_close(ddpg.buffer().sample(9, Rng(0)).next_obs, ones({9, 1}));
  Spy spy(scripted(ending_by(false, true, 9)), {.n_steps = 2, .gamma = 1, .net_arch = {}, .n_envs = 2});
  overwrite(spy, {{"critic.layers.0.weight", zeros({1, 1})}});
  stumble(spy);
  check_close(spy.rollout->advantage, {1, 1, 1, 1});
}

TEST_CASE("PPO stops its updates on a rollout when the KL divergence passes its target") {
  const auto updates = [](double target_kl) {
    Ppo agent("CartPole-v1", {.learning_rate = 0.05, .n_steps = 64, .target_kl = target_kl});
    agent.learn(64);
    return agent.updates();
  };
  CHECK(updates(0) == 10);
  CHECK(updates(1e-6) == 1);
}

struct Smoothing : Td3 {
  using Td3::smoothed_action;
  using Td3::Td3;
};

TEST_CASE("noise is drawn for each row and dimension, in the units of the bounds") {
  ScriptedEnv script;
  script.actions = Space::box({-100, -100}, {100, 100});
  Smoothing agent(scripted(script),
                  {.learning_starts = 0, .train_freq = 99, .net_arch = {}, .noise_std = 0.2, .n_envs = 256});
  for (const std::string actor : {"actor", "actor_target"})
    overwrite(agent, {{actor + ".layers.0.bias", zeros({2})}});
  agent.step();
  std::vector<float> received;
  for (int i = 0; i < 256; ++i)
    std::ranges::copy(dynamic_cast<ScriptedEnv&>(agent.env(i)).received, std::back_inserter(received));
  CHECK(std::set(received.begin(), received.end()).size() == 512);
  CHECK(stddev(Tensor::from(received)).item<double>() == doctest::Approx(20).epsilon(0.1));
  const Tensor smoothed = ActionScale(script.actions, "")(agent.smoothed_action(zeros({256, 1})));
  check_close(max(abs(smoothed)), {50});
  check_close(stddev(smoothed, 0), {20, 20}, 0.15);
}

TEST_CASE("Ornstein-Uhlenbeck noise follows its recurrence, and starts each episode afresh") {
  const ActionNoise noise("ou", 2, {2, 3});
  const Rng rng(0);
  const Rng same(0);
  const Tensor first = noise(rng, ones({2, 1}));
  check_close(first, 0.2 * same.normal({2, 3}));
  check_close(noise(rng, Tensor::from({0, 1}, {2, 1})),
              Tensor::from({0.9985, 0}, {2, 1}) * first + 0.2 * same.normal({2, 3}));
}

TEST_CASE("DQN's target is updated once in each interval, whatever the rate of training, and across a load") {
  const DqnOptions options{.batch_size = 2,
                           .train_freq = 10,
                           .target_update_interval = 501,
                           .net_arch = {},
                           .schedule_steps = 5010};
  Dqn first("CartPole-v1", options);
  Dqn second("CartPole-v1", options, 1);
  std::vector<int64_t> copies;
  for (Dqn* agent : {&first, &second}) {
    const Tensor bias = agent->state().at("target.layers.0.bias");
    if (agent == &second) second.load_state(first.state());
    std::vector<float> seen = bias.to_vector<float>();
    agent->learn(2505, [&] {
      if (std::exchange(seen, bias.to_vector<float>()) != seen) copies.push_back(agent->steps());
      return true;
    });
  }
  REQUIRE(copies.size() == 10);
  for (int i = 0; i < 10; ++i) CHECK(copies[i] == 501 * (i + 1));
  CHECK(second.metrics().take().back() < 0.2);  // epsilon, which is at its floor from step 501
}

TEST_CASE("a schedule falls to 0 and stays there") {
  Ppo agent("CartPole-v1", {.learning_rate = 1,
                            .n_steps = 256,
                            .n_epochs = 1,
                            .net_arch = {},
                            .learning_rate_schedule = "linear",
                            .schedule_steps = 1000});
  for (const double rate : {1.0, 0.744, 0.488, 0.232, 0.0, 0.0}) {
    agent.learn(256);
    check_close(agent.state().at("adam.learning_rate"), {rate});
  }
}

TEST_CASE("TRPO keeps no bad step") {
  check_close(natural_step(
                  ones({1}), [](const Tensor& x) { return 3 * x; }, 15, 0.01),
              {0.0816497});
  check_close(natural_step(
                  zeros({1}), [](const Tensor& x) { return 3 * x; }, 15, 0.01),
              {0});
  check_close(natural_step(
                  ones({1}), [](const Tensor& x) { return 0 * x; }, 15, 0.01),
              {0});

  Spy spy("Pendulum-v1", {.n_steps = 64, .net_arch = {4}});
  spy.learn(64);
  const auto moves = [&](const TrpoOptions& options, const Tensor& advantage) {
    Trpo agent("Pendulum-v1", options);
    const NamedTensors before = snapshot(agent.policy().state());
    Rollout rollout = *spy.rollout;
    rollout.advantage = advantage;
    agent.update(rollout);
    return !identical(agent.policy().state(), before);
  };
  CHECK(moves({.net_arch = {4}}, spy.rollout->advantage));
  CHECK(!moves({.net_arch = {4}}, zeros({64})));
  // A step this long leaves the region where the Fisher matrix holds.
  CHECK(!moves({.target_kl = 1e6, .line_search_max_iter = 2, .net_arch = {4}}, spy.rollout->advantage));
}

TEST_CASE("a normaliser has the moments of what it saw, is stored with the model, and then stays still") {
  const Normalizer normalizer(1);
  for (const std::vector<float>& rows : {std::vector<float>{0, 2}, {10, 12}}) normalizer.update(rows);
  check_close(stack({normalizer.state().at("mean"), normalizer.state().at("var")}), {6, 26}, 1e-4);

  ScriptedEnv script;
  script.actions = Space::box({-5}, {5});
  Ppo agent(scripted(script), {.net_arch = {}, .normalize_obs = true, .normalize_reward = true});
  agent.learn(6);
  CHECK(agent.metrics().take().front() == 3);  // raw rewards
  overwrite(agent, {{"obs_normalizer.mean", full({1}, 10)},
                    {"obs_normalizer.var", full({1}, 4)},
                    {"actor.layers.0.weight", ones({1, 1})}});
  const Scratch folder;
  agent.save_model(folder / "model.safetensors");
  const std::unique_ptr<Policy> policy = load_policy(folder.path());
  for (int i = 0; i < 100; ++i) {
    float action = 0;
    (i % 2 == 0 ? std::as_const(*policy) : agent.policy()).predict(std::vector<float>{12}, {&action, 1});
    REQUIRE(action == doctest::Approx(1));
  }
  // The discounted returns were 1, 1.99 and 2.9701, twice.
  check_close(load_safetensors(folder / "model.safetensors").tensors.at("reward_normalizer.var"), {0.6469},
              1e-3);
}

TEST_CASE("a normaliser's first mean and variance have no weight") {
  const Normalizer normalizer(1);
  normalizer.load_state(normalizer.state());
  for (int i = 0; i < 2048; ++i) normalizer.update(std::vector<float>{101324, 101326});
  check_close(normalizer.state().at("mean"), {101325}, 1e-9);
  check_close(normalizer.state().at("var"), {1}, 1e-6);
}

/// An environment that saves its step count as its state.
struct OfferingEnv : ScriptedEnv {
  std::string save_state() const override { return std::to_string(count); }
  bool load_state(const std::string& state) override {
    count = std::stoi(state);
    return true;
  }
};

TEST_CASE("a resume sends old actions only to an environment that asks for them, and records a restart") {
  const auto check = [](auto script, bool replays, int64_t steps, size_t sent, int count) {
    script.replays = replays;
    script.actions = Space::box({-1}, {1});
    const auto make = [&] { return std::make_unique<decltype(script)>(script); };
    Ppo first(make, {.net_arch = {}});
    Ppo second(make, {.net_arch = {}});
    first.learn(steps);
    second.load_state(first.state());
    const auto& env = dynamic_cast<ScriptedEnv&>(second.env());
    CHECK(env.received.size() == sent);
    second.step();
    CHECK(env.count == count);
    CHECK(second.latest_metrics().at("ep_rew_mean") == 3);
    return second.episode_restarts();
  };
  CHECK(check(ScriptedEnv(), true, 5, 2, 3).empty());
  CHECK(check(OfferingEnv(), true, 5, 0, 3).empty());
  CHECK(check(ScriptedEnv(), false, 6, 0, 1).empty());
  CHECK(check(ScriptedEnv(), false, 5, 0, 1) == std::vector<int64_t>{5});
}

TEST_CASE("evaluation on several environments does not favour short episodes") {
  ScriptedEnv brief = ending_by(true, false, 1);
  ScriptedEnv lengthy = ending_by(true, false, 10);
  CHECK(evaluate(Ppo(scripted({})).policy(), {&brief, &lengthy}, {.episodes = 4}).mean() == 5.5);
}

TEST_CASE("costly environments step on the workers, in the caller's arithmetic, and an error comes through") {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  ScriptedEnv script;
  script.meddle = [&](float&, Outcome& outcome) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    const volatile float tiny = FLT_MIN;
    outcome.reward = tiny / 2 > 0 ? sum(ones({1 << 17})).item<double>() : 0;
    const std::lock_guard lock(mutex);
    threads.insert(std::this_thread::get_id());
  };
  set_num_threads(2);
  Ppo agent(scripted(script), {.n_envs = 4});
  agent.learn(12 * 8);
  CHECK(threads.size() == 2);
  CHECK(agent.metrics().take().front() == 3 << 17);
  dynamic_cast<ScriptedEnv&>(agent.env(3)).meddle = [](float& observation, Outcome&) { observation = NAN; };
  CHECK_ERROR(agent.step(), "environment 3, its step 25: the environment's observation is NaN");
  std::set<uint64_t> seeds;
  for (int i = 0; i < 4; ++i) seeds.insert(dynamic_cast<ScriptedEnv&>(agent.env(i)).seeds.front());
  CHECK(seeds.size() == 4);
  set_num_threads(0);
}

}  // namespace
}  // namespace tachy::testing
