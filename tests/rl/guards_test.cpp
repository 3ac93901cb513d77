// What agents and policies refuse, and the defaults that keep them from learning the wrong thing.

#include <algorithm>
#include <cmath>

#include <tachy/tachy.h>

#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

EnvFactory acting_within(float low, float high) {
  return [=] {
    auto env = std::make_unique<ScriptedEnv>();
    env->actions = Space::box({low}, {high});
    return env;
  };
}

TEST_CASE("predict refuses an observation that is not finite, and leaves the action alone") {
  const Sac sac("Pendulum-v1", {.buffer_size = 1, .net_arch = {4}});
  const Ppo ppo("Pendulum-v1");
  const Dqn dqn("MountainCar-v0", {.buffer_size = 1, .normalize_obs = true});
  for (const Agent* agent : std::initializer_list<const Agent*>{&sac, &ppo, &dqn}) {
    for (const bool greedy : {true, false}) {
      std::vector<float> observation(agent->policy().observation_size());
      std::vector<float> action{7};
      observation[1] = NAN;
      CHECK_ERROR(agent->policy().predict(observation, action, greedy), "NaN in dimension 1");
      observation[1] = -INFINITY;
      CHECK_ERROR(agent->policy().predict(observation, action, greedy), "infinite in dimension 1");
      CHECK(action[0] == 7);
    }
  }
}

TEST_CASE("predict refuses an action that has overflowed to NaN") {
  const Td3 agent("Pendulum-v1", {.buffer_size = 1, .net_arch = {2}});
  const NamedTensors weights = agent.policy().state();
  weights.at("layers.0.weight").assign(2);
  weights.at("layers.1.weight").assign(Tensor::from({1.0F, -1.0F}));
  std::vector<float> action(1);
  CHECK_ERROR(agent.policy().predict(std::vector<float>(3, 3e38F), action), "action is NaN");
}

TEST_CASE("predict refuses a discrete observation that is none of the choices") {
  struct Choices : ScriptedEnv {
    Space observation_space() const override { return Space::discrete(4); }
  };
  const Ppo agent(std::make_unique<Choices>());
  std::vector<float> action(2);
  CHECK_NOTHROW(agent.policy().predict(std::vector{3.0F}, action));
  for (const float choice : {-1.0F, 4.0F, 1.5F})
    CHECK_ERROR(agent.policy().predict(std::vector{choice}, action), "none of the 4 choices");
}

TEST_CASE("predict allocates nothing after its first call") {
  const Sac agent("Pendulum-v1", {.buffer_size = 1, .net_arch = {4}, .normalize_obs = true});
  const std::vector<float> observation(3, 0.5);
  std::vector<float> action(1);
  for (const bool greedy : {true, false}) {
    agent.policy().predict(observation, action, greedy);
    const auto calls = [&] {
      for (int i = 0; i < 100; ++i) agent.policy().predict(observation, action, greedy);
    };
    CHECK(allocations_in(calls) == 0);
  }
}

TEST_CASE("a network of the wrong shape is refused when the agent is made") {
  const NetworkMaker wide = [](const NetworkSpec& spec, const Rng& rng) {
    return nn::Mlp({spec.inputs(), 25}, nn::Activation::relu, rng);
  };
  const NetworkMaker deaf = [](const NetworkSpec& spec, const Rng& rng) {
    return nn::Mlp({spec.inputs() + 5, spec.outputs}, nn::Activation::relu, rng);
  };
  CHECK_ERROR(Sac("Pendulum-v1", {.buffer_size = 1, .critic = wide}), "gave shape [2, 25]");
  CHECK_ERROR(Ddpg("Pendulum-v1", {.buffer_size = 1, .actor = wide}), "gave shape [2, 25]");
  CHECK_ERROR(Dqn("CartPole-v1", {.buffer_size = 1, .actor = wide}), "gave shape [2, 25]");
  CHECK_ERROR(Ppo("Pendulum-v1", {.critic = wide}), "gave shape [2, 25]");
  CHECK_ERROR(Td3("Pendulum-v1", {.buffer_size = 1, .critic = deaf}), "observations of shape [2, 3]");
}

TEST_CASE("TD3 and DDPG explore by default, with noise of deviation 0.1") {
  const auto deviation = [](auto&& agent) {
    agent.learn(900);
    const auto& received = dynamic_cast<ScriptedEnv&>(agent.env()).received;
    double squares = 0;
    for (size_t i = 0; i < received.size(); ++i) {
      float greedy = 0;
      agent.policy().predict(std::vector{static_cast<float>(i % 3)}, {&greedy, 1});
      squares += std::pow(received[i] - greedy, 2);
    }
    return std::sqrt(squares / 900);
  };
  const EnvFactory env = acting_within(-1, 1);
  // With no update, the policy stays as it is. 900 draws give the deviation to within 0.0024.
  CHECK(std::abs(deviation(Td3(env, {.buffer_size = 9, .learning_starts = 0, .train_freq = 999})) - 0.1) <
        0.01);
  CHECK(std::abs(deviation(Ddpg(env, {.buffer_size = 9, .learning_starts = 0, .train_freq = 999})) - 0.1) <
        0.01);
}

/// Batch norm of the observation, before a linear layer.
struct Normed : nn::Module {
  Normed(const NetworkSpec& spec, const Rng& rng)
      : norm(add_module("norm", nn::BatchNorm(spec.inputs()))),
        head(add_module("head", nn::Linear(spec.inputs(), spec.outputs, rng))) {}
  Tensor operator()(const Tensor& x) const { return head(norm(x)); }

  nn::BatchNorm norm;
  nn::Linear head;
};

TEST_CASE("batch norm in an on-policy actor learns its statistics in updates, and not while it acts") {
  const NetworkMaker normed = [](const NetworkSpec& spec, const Rng& rng) { return Normed(spec, rng); };
  const auto check = [](OnPolicyAgent&& agent, int batches) {
    const Tensor running_mean = agent.policy().state().at("norm.running_mean");
    agent.learn(11);
    check_close(running_mean, {0});
    agent.learn(1);
    // The observations are 0, 1 and 2 in turn, so each batch moves it a tenth of the way to 1.
    check_close(running_mean, {1 - std::pow(0.9, batches)});
  };
  const EnvFactory env = acting_within(-1, 1);
  check(Ppo(env, {.n_steps = 12, .n_epochs = 3, .actor = normed, .critic = normed}), 3);
  check(Ppo(env, {.n_steps = 12, .n_epochs = 3, .target_kl = 1e9, .actor = normed}), 3);
  check(Trpo(env, {.n_steps = 12, .cg_max_steps = 2, .actor = normed}), 1);
  check(Vpg(env, {.n_steps = 12, .n_critic_updates = 1, .actor = normed}), 1);
}

TEST_CASE("a checkpoint or a policy for other actions is refused, with both spaces") {
  const Scratch folder;
  const auto check = [&](Agent&& saved, Agent&& other) {
    saved.save_checkpoint(folder / "checkpoint.safetensors");
    CHECK_ERROR(other.load_checkpoint(folder / "checkpoint.safetensors"),
                "Box(1) from -2 to 2, and the environment's are Box(1) from -1 to 1");
    CHECK_ERROR(evaluate(saved.policy(), *acting_within(-1, 1)()),
                "Box(1) from -2 to 2, and the environment's are Box(1) from -1 to 1");
  };
  const SacOptions small{.buffer_size = 1, .net_arch = {4}};
  check(Sac(acting_within(-2, 2), small), Sac(acting_within(-1, 1), small));
  check(Ppo(acting_within(-2, 2)), Ppo(acting_within(-1, 1)));
}

TEST_CASE("a TRPO config of format 1 keeps the sum of the KL divergences") {
  const auto settings = [](const std::string& text) { return experiment::parse_config(text, "config"); };
  CHECK(settings("format_version = 1\nalgo = 'trpo'").at("kl_reduction") == "sum");
  CHECK(!settings("format_version = 1\nalgo = 'ppo'").contains("kl_reduction"));
  CHECK(!settings("algo = 'trpo'").contains("kl_reduction"));
}

TEST_CASE("the runs of a sweep of format 1 that had not begun take the defaults of that time") {
  const Scratch folder;
  write_file(folder / "sweep.json",
             R"({"format_version": 1, "kind": "rl", "changes": {"steps": "1"}, "runs": [
    {"folder": "a", "options": {"algo": "td3", "env": "Pendulum-v1", "eval_episodes": "0", "preset": "false"}},
    {"folder": "b", "options": {"algo": "ddpg", "env": "Pendulum-v1", "eval_episodes": "0"}},
    {"folder": "c", "options": {"algo": "trpo", "env": "Pendulum-v1", "eval_episodes": "0"}}]})");
  experiment::resume_sweep(runner(), {folder.path(), 0, true});
  CHECK(experiment::read_config(folder / "a/config.toml").at("noise_std") == "0");
  CHECK(experiment::read_config(folder / "b/config.toml").at("noise_std") == "0.1");  // the preset's
  CHECK(experiment::read_config(folder / "c/config.toml").at("kl_reduction") == "sum");
}

TEST_CASE("the estimate of memory counts every critic, and as much of the buffer as the steps fill") {
  const auto bytes = [](experiment::Settings settings) {
    settings.insert({{"env", "Pendulum-v1"}, {"net_arch", "1000,1000"}, {"batch_size", "1"}});
    return memory_needed(settings);
  };
  // A critic has a million weights, and as many in its target, its gradients and each of Adam's moments.
  CHECK(bytes({{"n_critics", "12"}}) - bytes({{"n_critics", "2"}}) ==
        doctest::Approx(10 * 5 * 4e6).epsilon(0.01));
  // A step is two observations of three floats, an action, a reward and a flag.
  CHECK(bytes({{"steps", "3000"}}) - bytes({{"steps", "1000"}}) == 2000 * 9 * 4);
  CHECK(bytes({{"steps", "1e9"}}) == bytes({{"steps", "1e6"}}));
  CHECK(bytes({{"algo", "ppo"}, {"n_steps", "1e6"}, {"n_envs", "10"}}) > 1e7 * 9 * 4);
}

TEST_CASE("critics that fit alone but not together are refused before they are made") {
  // Each takes 13 GB in an update.
  CHECK_ERROR(Sac("Pendulum-v1", {.batch_size = 200'000, .net_arch = {4000, 4000}, .n_critics = 100}),
              "not enough memory for 101 networks");
}

}  // namespace
}  // namespace tachy::testing
