#include <cfloat>
#include <cmath>
#include <set>
#include <thread>

#include <tachy/tachy.h>

#include "rl/overwrite.h"
#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

const SacOptions kTiny{.buffer_size = 500, .learning_starts = 20, .batch_size = 16, .net_arch = {16, 16}};

/// An agent, and the environment that it owns.
struct Scripted {
  explicit Scripted(const SacOptions& options = kTiny, ScriptedEnv script = {})
      : env(new ScriptedEnv(std::move(script))), agent(std::unique_ptr<Env>(env), options) {}

  ScriptedEnv* env;
  Sac agent;
};

TEST_CASE("ten updates agree with PyTorch from the same weights, batches and noise") {
  const NamedTensors file = load_safetensors(golden("sac.safetensors")).tensors;
  on_each_instruction_set([&] {
    Sac agent(make_env("LunarLanderContinuous-v3"),
              {.learning_rate = 3e-3, .tau = 0.1, .gamma = 0.9, .net_arch = {16, 16}});
    overwrite(agent, under_prefix("before.", file));
    const auto update = compile([&](const std::vector<Tensor>& x) {
      return agent.update({x[0], x[1], x[2], x[3], x[4]});
    });
    for (int i = 0; i < 10; ++i) {
      std::vector<Tensor> batch;
      for (const char* part : {"obs", "action", "reward", "next_obs", "terminated"})
        batch.push_back(file.at(part)[i]);
      check_close(update(batch), file.at("figures")[i], 1e-5);
    }
    const NamedTensors state = agent.state();
    for (const auto& entry : under_prefix("after.", file)) {
      CAPTURE(entry.first);
      check_close(state.at(entry.first), entry.second, 1e-5);
    }
  });
}

TEST_CASE("SAC swings the pendulum up") {
  Sac agent(make_env("Pendulum-v1"),
            {.learning_rate = 3e-3, .batch_size = 64, .tau = 0.02, .net_arch = {32, 32}});
  CHECK(evaluate(agent.policy(), *make_env("Pendulum-v1")).mean() < -800);
  agent.learn(8000);
  CHECK(evaluate(agent.policy(), *make_env("Pendulum-v1"), {.episodes = 20}).mean() > -300);
}

TEST_CASE("a time limit is not taken as terminal") {
  for (const auto& [terminates, truncates, target] :
       {std::tuple(false, true, 10.0), {true, false, 1.0}, {true, true, 1.0}}) {
    ScriptedEnv script;
    script.length = 1;
    script.terminates = terminates;
    script.truncates = truncates;
    Scripted s({.batch_size = 4, .gamma = 0.9, .ent_coef = 0, .net_arch = {}}, script);
    s.agent.learn(5);
    // The targets value the last observation, 1, at 10, and the one after a reset, 0, at 100. The critics say
    // 0.
    for (const std::string critic : {"q1", "q2"}) {
      overwrite(s.agent, {{"targets." + critic + ".layers.0.weight", Tensor::from({-90, 0, 0}, Shape(1, 3))},
                          {"targets." + critic + ".layers.0.bias", Tensor::from({100})},
                          {"critics." + critic + ".layers.0.weight", zeros({1, 3})},
                          {"critics." + critic + ".layers.0.bias", zeros({1})}});
    }
    check_close(sqrt(s.agent.update(s.agent.buffer().sample(4, Rng(0)))[0]), {target});
  }
}

TEST_CASE("a sample never joins two episodes") {
  Scripted s({.buffer_size = 4, .net_arch = {4}});
  s.agent.learn(7);
  const Transitions batch = s.agent.buffer().sample(200, Rng(0));
  check_close(batch.next_obs, batch.obs + 1, 0);
  const std::vector<float> seen = batch.obs.to_vector<float>();
  CHECK(std::set(seen.begin(), seen.end()) == std::set<float>{0, 1, 2});
}

TEST_CASE("bounds need not be symmetric, and warm-up and stored actions use the same map") {
  Scripted s;
  const ActionScale scale(s.env->actions, "test");
  check_close(scale(Tensor::from({-1, -1, 0, 0, 1, 1}, Shape(3, 2))), {0, -1, 2.5, 1, 5, 3}, 0);
  s.agent.learn(40);
  const Tensor stored = slice(s.agent.buffer().state().at("rows"), 1, 1, 3);
  check_close(Tensor::from(s.env->received, Shape(40, 2)),
              Tensor::from({2.5, 1}) + Tensor::from({2.5, 2}) * stored);
  CHECK(min(stored).item<float>() < -0.8);
  CHECK(max(stored).item<float>() > 0.8);
}

TEST_CASE("SAC refuses at once what it cannot do") {
  for (const auto& [low, high] : {std::pair(-INFINITY, 1.0F), {0.0F, INFINITY}, {-FLT_MAX, FLT_MAX}}) {
    ScriptedEnv script;
    script.actions = Space::box({0, low}, {1, high});
    CHECK_ERROR(Scripted(kTiny, script), "SAC needs bounded actions, but dimension 1");
  }
  CHECK_ERROR(Sac(make_env("LunarLander-v3")), "SAC needs continuous actions");
  CHECK_ERROR(Sac(nullptr), "null");
  CHECK_ERROR(Scripted({.gamma = 1.5}), "gamma must be at least 0 and at most 1, not 1.5");
  CHECK_ERROR(Scripted({.buffer_size = int64_t{1} << 50}).agent.learn(int64_t{1} << 50),
              "not enough memory for a replay buffer");
  CHECK_ERROR(Scripted({.net_arch = {1 << 22, 1 << 22}}), "net_arch");
  CHECK_ERROR(Scripted({.batch_size = int64_t{1} << 40}), "batch_size");
}

TEST_CASE("a NaN stops training, with its step and its source") {
  const auto error_from = [](const std::function<void(float&, Outcome&)>& spoil) {
    Scripted s;
    s.env->meddle = [&](float& observation, Outcome& outcome) {
      if (s.agent.steps() == 29) spoil(observation, outcome);
    };
    return error_of([&] { s.agent.learn(200); });
  };
  CHECK(error_from([](float& x, Outcome&) { x = NAN; }) ==
        "step 30: the environment's observation is NaN in dimension 0");
  CHECK(error_from([](float&, Outcome& o) { o.reward = NAN; }) == "step 30: the environment's reward is NaN");
  CHECK(error_from([](float&, Outcome& o) { o.reward = 1e300; }) ==
        "step 30: the environment's reward is infinite");
  check_mentions(error_from([](float&, Outcome& o) { o.reward = 1e30; }), ": critic_loss is infinite");
}

TEST_CASE("an agent can go on after its environment has thrown") {
  Scripted s;
  s.agent.learn(1);
  s.env->meddle = [](float&, Outcome&) { throw std::logic_error("no"); };
  CHECK_THROWS_AS(s.agent.step(), std::logic_error);
  s.env->meddle = {};
  s.agent.learn(1);
  check_close(slice(s.agent.buffer().state().at("rows"), 1, 0, 1), {0, 0});
}

TEST_CASE("updates come as often as the options say") {
  Scripted s({.learning_starts = 10, .batch_size = 4, .train_freq = 4, .gradient_steps = 3, .net_arch = {4}});
  s.agent.learn(21);
  CHECK(s.agent.updates() == 9);
}

/// Counts every third update, as a delayed actor would.
struct Delayed : Sac {
  using Sac::Sac;

  Tensor update(const Transitions& batch) override {
    if (by_branch ? updates() % 3 == 0 : every(3)) count.assign(count + 1);
    return Sac::update(batch);
  }

  bool by_branch = false;
  Tensor count = zeros({});
};

TEST_CASE("a variant can act on every nth update, and is stopped from freezing a branch") {
  Delayed agent(make_env("Pendulum-v1"), kTiny);
  agent.learn(31);
  check_close(agent.count, {3});
  Delayed frozen(make_env("Pendulum-v1"), kTiny);
  frozen.by_branch = true;
  CHECK_ERROR(frozen.learn(31), "updates() would be frozen; use every()");

  const Scratch folder;
  register_algorithm<Delayed, SacOptions>("delayed");
  train({{"algo", "delayed"}, {"env", "Pendulum-v1"}, {"steps", "120"}, {"net_arch", "8"}},
        {folder.path(), 110, true});
  CHECK(resume({.folder = folder.path(), .quiet = true}).updates == 20);
}

NamedTensors state_after(int64_t steps, int threads, uint64_t seed = 3) {
  set_num_threads(threads);
  Sac agent(make_env("LunarLanderContinuous-v3"), {.buffer_size = 1000}, seed);
  agent.learn(steps);
  set_num_threads(0);
  return snapshot(agent.state());
}

TEST_CASE("one seed gives the same bits on 1 and 2 threads, and beside another agent") {
  const NamedTensors expected = state_after(110, 1);
  NamedTensors other;
  std::thread beside([&] { other = state_after(110, 2, 4); });
  CHECK(identical(state_after(110, 2), expected));
  beside.join();
  CHECK(!identical(other.at("actor.layers.0.weight"), expected.at("actor.layers.0.weight")));
}

TEST_CASE("a checkpoint from any step goes on to the same bits, whatever is done on the side") {
  const Scratch folder;
  const auto make = [](uint64_t seed) { return Sac(make_env("LunarLanderContinuous-v3"), kTiny, seed); };
  Sac unbroken = make(0);
  unbroken.learn(1000);
  Sac first = make(0);
  for (const int64_t step : {0, 7, 437, 700}) {
    first.learn(step - first.steps());
    evaluate(first.policy(), *make_env("LunarLanderContinuous-v3"), {.episodes = 1, .greedy = false});
    first.save_checkpoint(folder / "c");
    Sac second = make(99);
    second.learn(30);
    second.load_checkpoint(folder / "c");
    CHECK((step == 0 || second.state().at("envs.0.actions").numel() > 0));  // in mid-episode
    second.learn(1000 - step);
    CHECK(identical(second.state(), unbroken.state()));
  }

  Sac other(make_env("Pendulum-v1"), kTiny);
  const NamedTensors before = snapshot(other.state());
  CHECK_ERROR(other.load_checkpoint(folder / "c"), "saved with other options");
  CHECK(identical(other.state(), before));
  SacOptions changed = kTiny;
  changed.activation = nn::Activation::tanh;
  CHECK_ERROR(Sac(make_env("LunarLanderContinuous-v3"), changed).load_checkpoint(folder / "c"),
              "activation was relu, and is now tanh");
}

TEST_CASE("an environment that does not repeat itself starts a new episode on resuming") {
  Scripted first;
  first.agent.learn(2);
  Scripted second;
  second.env->meddle = [](float& observation, Outcome&) { observation += 0.5; };
  second.agent.load_state(first.agent.state());
  second.agent.learn(1);
  CHECK(second.agent.steps() == 3);
  CHECK(second.env->count == 1);
}

TEST_CASE("a step of training allocates nothing") {
  Sac agent(make_env("Pendulum-v1"), kTiny);
  agent.learn(1100);  // compile() records again on calls 1,024 and 2,048
  CHECK(allocations_in([&] { agent.learn(600); }) == 0);
}

TEST_CASE("evaluation is greedy unless asked otherwise, on episodes that training never sees") {
  Scripted s;
  s.agent.learn(30);
  const auto play = [&](bool greedy) {
    ScriptedEnv env;
    const Evaluation result = evaluate(s.agent.policy(), env, {.episodes = 10, .greedy = greedy});
    CHECK(result.returns == std::vector<double>(10, 3));
    CHECK(std::ranges::find_first_of(env.seeds, s.env->seeds) == env.seeds.end());
    return env.received;
  };
  CHECK(play(true) == play(true));
  CHECK(play(false) != play(false));
  CHECK(Evaluation{{1, 3}}.stddev() == 1);
  CHECK_ERROR(evaluate(s.agent.policy(), *make_env("Pendulum-v1")), "the policy takes 1 numbers");
}

TEST_CASE("a saved model acts as the agent did") {
  const Scratch folder;
  Scripted s({.net_arch = {5, 6, 7}, .activation = nn::Activation::tanh});
  s.agent.save_model(folder / "model.safetensors");
  const Tensor observations = Rng(0).normal({9, 1});
  CHECK(identical(load_policy(folder.path())->act(observations, true),
                  s.agent.policy().act(observations, true)));

  TensorFile file = load_safetensors(folder / "model.safetensors");
  file.tensors["actor.layers.1.bias"] = full({6}, NAN);
  save_safetensors(folder / "bad", file);
  CHECK_ERROR(load_policy(folder / "bad"), "checksum is wrong");
  file.metadata.erase("checksum");
  save_safetensors(folder / "bad", file);
  CHECK_ERROR(load_policy(folder / "bad"), "'actor.layers.1.bias' holds NaN");
  file.tensors.erase("actor.layers.1.bias");
  save_safetensors(folder / "bad", file);
  CHECK_ERROR(load_policy(folder / "bad"), "'layers.1.bias' is missing");
}

}  // namespace
}  // namespace tachy::testing
