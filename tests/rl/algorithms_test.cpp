// What must hold for every algorithm.

#include <cmath>

#include <tachy/tachy.h>

#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;
using experiment::Settings;

Settings with(Settings base, const Settings& more) {
  for (const auto& [name, value] : more) base[name] = value;
  return base;
}

/// Each algorithm on each kind of action that it takes, with every feature that has state.
std::vector<Settings> tiny_runs() {
  const Settings all{
      {"preset", "false"},       {"net_arch", "8,8"},          {"n_envs", "3"},
      {"normalize_obs", "true"}, {"normalize_reward", "true"}, {"learning_rate_schedule", "cosine"},
      {"steps", "450"},          {"eval_episodes", "1"},       {"log_every", "100"}};
  const Settings off = with(
      all,
      {{"batch_size", "8"}, {"n_steps", "3"}, {"buffer_size", "200"}, {"env", "LunarLanderContinuous-v3"}});
  std::vector<Settings> runs{with(off, {{"algo", "sac"}}),
                             with(off, {{"algo", "td3"}, {"noise_type", "ou"}, {"noise_std", "1"}}),
                             with(off, {{"algo", "ddpg"}, {"noise_std", "0.1"}}),
                             with(off, {{"algo", "dqn"},
                                        {"env", "LunarLander-v3"},
                                        {"double_q", "true"},
                                        {"target_update_interval", "50"}})};
  runs.push_back(
      with(off, {{"algo", "tqc"}, {"env", "Pendulum-v1"}, {"n_quantiles", "4"}, {"replay", "prioritized"}}));
  runs.push_back(with(
      off, {{"algo", "crossq"}, {"env", "Pendulum-v1"}, {"renorm_warmup_steps", "20"}, {"use_sde", "true"}}));
  runs.push_back(with(off, {{"algo", "dqn"},
                            {"env", "CartPole-v1"},
                            {"dueling", "true"},
                            {"n_quantiles", "3"},
                            {"replay", "prioritized"}}));
  runs.push_back(
      with(all, {{"algo", "a2c"}, {"env", "Pendulum-v1"}, {"n_steps", "7"}, {"weight_decay", "0.1"}}));
  runs.push_back(with(all, {{"algo", "pqn"},
                            {"env", "CartPoleNoVel-v1"},
                            {"n_steps", "37"},
                            {"n_epochs", "1"},
                            {"recurrent", "gru"},
                            {"lstm_hidden_size", "4"},
                            {"sequence_length", "5"}}));
  for (const char* env : {"LunarLanderContinuous-v3", "CartPole-v1"}) {
    const Settings on = with(all, {{"env", env}, {"n_steps", "37"}});
    runs.push_back(with(
        on, {{"algo", "ppo"}, {"n_epochs", "2"}, {"clip_range_schedule", "linear"}, {"target_kl", "0.01"}}));
    runs.push_back(
        with(on, {{"algo", "trpo"}, {"n_critic_updates", "2"}, {"cg_max_steps", "3"}, {"batch_size", "50"}}));
    runs.push_back(with(on, {{"algo", "vpg"}, {"n_critic_updates", "2"}}));
  }
  return runs;
}

NamedTensors checkpoint_in(const std::filesystem::path& folder) {
  return load_safetensors(folder / "checkpoint.safetensors").tensors;
}

TEST_CASE(
    "each algorithm repeats on another number of threads, and across a stop; its model repeats its score") {
  for (const Settings& settings : tiny_runs()) {
    INFO(settings.at("algo").text(), " on ", settings.at("env").text());
    const Scratch folder;
    const experiment::Summary whole = train(with(settings, {{"threads", "1"}}), {folder / "a", 0, true});
    CHECK(whole.updates > 0);
    train(with(settings, {{"threads", "2"}}), {folder / "b", 170, true});
    resume({folder / "b", 333, true});
    resume({folder / "b", 0, true});
    CHECK(identical(checkpoint_in(folder / "a"), checkpoint_in(folder / "b")));
    CHECK(evaluate_model(folder / "b", {{"episodes", "1"}}) == whole.eval);
    CHECK(evaluate_model(folder / "b", {{"episodes", "1"}, {"greedy", "false"}}).size() == 3);
  }
  set_num_threads(0);
}

TEST_CASE("the smallest and oddest sizes of batch and rollout train to finite weights") {
  const Scratch folder;
  const auto check = [&](const Settings& settings) {
    INFO(settings.at("algo").text(), " on ", settings.at("env").text(), ", n_steps ",
         settings.at("n_steps").text());
    // A run saves nothing that is not finite.
    const Settings base{{"preset", "false"}, {"steps", "12"}, {"net_arch", "4"}, {"eval_episodes", "0"}};
    CHECK(train(with(base, settings), {folder / "run", 0, true, true}).updates > 0);
  };
  for (const char* env : {"Pendulum-v1", "CartPole-v1"}) {
    for (const auto& [n_steps, batch] : {std::pair("1", "1"), {"1", "64"}, {"5", "4"}, {"2", "1"}}) {
      check({{"algo", "ppo"}, {"env", env}, {"n_steps", n_steps}, {"batch_size", batch}});
      check({{"algo", "trpo"},
             {"env", env},
             {"n_steps", n_steps},
             {"batch_size", batch},
             {"cg_damping", "0"},
             {"cg_max_steps", "4"}});
      check({{"algo", "vpg"}, {"env", env}, {"n_steps", n_steps}, {"n_critic_updates", "2"}});
    }
  }
  for (const char* algo : {"a2c", "pqn"}) check({{"algo", algo}, {"env", "CartPole-v1"}, {"n_steps", "1"}});
  for (const std::string algo : {"sac", "tqc", "crossq", "td3", "ddpg", "dqn"}) {
    check({{"algo", algo},
           {"env", algo == "dqn" ? "CartPole-v1" : "Pendulum-v1"},
           {"n_steps", "5"},
           {"batch_size", algo == "crossq" ? "2" : "1"},
           {"buffer_size", "1"},
           {"learning_starts", "0"}});
  }
}

TEST_CASE("the wrong kind of action, and another algorithm's option, are refused with those that fit") {
  CHECK_ERROR(Td3("CartPole-v1"),
              "TD3 needs continuous actions, and the environment's are Discrete(2); PPO, A2C");
  CHECK_ERROR(Ddpg("CartPole-v1"), "DDPG needs continuous actions");
  CHECK_ERROR(Dqn("Pendulum-v1"), "DQN needs discrete actions, and the environment's are Box(1); PPO, A2C");
  const auto unbounded = [] {
    auto env = std::make_unique<ScriptedEnv>();
    env->actions = Space::box({0, -INFINITY}, {1, INFINITY});
    return env;
  };
  CHECK_ERROR(Td3(unbounded), "TD3 needs bounded actions, but dimension 1");
  CHECK_ERROR(Ddpg(unbounded), "DDPG needs bounded actions, but dimension 1");
  const Scratch folder;
  Ppo(unbounded).save_model(folder / "model.safetensors");
  CHECK(load_policy(folder.path())->action_space().size() == 2);

  const auto run = [&](const Settings& settings) {
    return train(with({{"env", "CartPole-v1"}}, settings), {folder / "run"});
  };
  CHECK_ERROR(run({{"algo", "ppo"}, {"tau", "0.1"}}), "ppo does not use the option tau, which is for ddpg, ");
  CHECK_ERROR(run({{"algo", "dqn"}, {"clip_range", "0.1"}}), "which is for ppo");
  CHECK_ERROR(run({{"algo", "ppo"}, {"log_std_init", "-1"}}), "log_std_init is for continuous actions");
  CHECK_ERROR(run({{"algo", "ppo"}, {"clip_range_schedule", "liner"}}), "did you mean 'linear'");
  CHECK_ERROR(run({{"algo", "vpg"}, {"n_steps", "1e15"}}), "not enough memory");
  CHECK_ERROR(Ppo(make_env("CartPole-v1"), {.n_envs = 2}), "an id or a factory");
  CHECK(!std::filesystem::exists(folder / "run"));
}

TEST_CASE("a schedule follows a new budget, and gradient_steps -1 follows the environments") {
  const Scratch folder;
  train({{"algo", "dqn"},
         {"env", "CartPole-v1"},
         {"steps", "200"},
         {"learning_starts", "0"},
         {"n_envs", "4"},
         {"gradient_steps", "-1"},
         {"n_steps", "1"},
         {"eval_episodes", "0"}},
        {folder.path(), 0, true});
  check_close(checkpoint_in(folder.path()).at("adam.learning_rate"), {0});
  CHECK(resume({folder.path(), 400, true}, {{"steps", "800"}}).updates == 400);
  check_close(checkpoint_in(folder.path()).at("adam.learning_rate"), {5e-4});
}

TEST_CASE("every preset is for an algorithm and a task that fit, with options that exist") {
  const Scratch folder;
  for (const Preset& preset : presets()) {
    INFO(preset.algo, " on ", preset.env);
    CHECK(preset.settings.contains("steps"));
    // The tests of the Python package try the others.
    if (std::ranges::count(env_ids(), preset.env) == 0) continue;
    CHECK_NOTHROW(train({{"algo", preset.algo}, {"env", preset.env}, {"steps", "1"}, {"eval_episodes", "0"}},
                        {folder / "run", 0, true, true}));
  }
}

TEST_CASE("evaluation truncates an episode that is too long") {
  const Dqn agent("MountainCar-v0");
  CHECK(evaluate(agent.policy(), *make_env("MountainCar-v0"), {.episodes = 2, .max_episode_steps = 7})
            .returns == std::vector<double>{-7, -7});
}

/// SAC with a further parameter and its optimiser, each of which it may leave unregistered.
class Extended : public Sac {
 public:
  Extended(const std::string& parameter_name, const std::string& optimizer_name)
      : Sac("Pendulum-v1", {.learning_starts = 1, .batch_size = 2, .net_arch = {4}}),
        scale_(ones({})),
        adam_({scale_}) {
    if (!parameter_name.empty()) add_tensor(parameter_name, Role::auxiliary, scale_);
    if (!optimizer_name.empty()) adam_ = add_optimizer(optimizer_name, std::move(adam_));
  }

  Tensor update(const Transitions& batch) override {
    optimizer_step(adam_, square(scale_), 0.25);
    return Sac::update(batch);
  }

 private:
  Tensor scale_;
  nn::Adam adam_;
};

TEST_CASE("an algorithm must register its optimisers and parameters, each name once") {
  CHECK_ERROR(Extended("scale", "").learn(2), "add_optimizer()");
  CHECK_ERROR(Extended("", "scale_adam").learn(2), "add_tensor()");
  CHECK_ERROR(Extended("log_ent_coef", "scale_adam"), "already has the name 'log_ent_coef'");

  Extended agent("scale", "scale_adam");
  agent.learn(2);
  Extended resumed("scale", "scale_adam");
  resumed.load_state(agent.state());
  check_close(resumed.state().at("scale"), {0.75});  // Adam's first step is its learning rate
  CHECK(resumed.state().at("scale_adam.steps").item<int>() == 1);
  CHECK(!agent.model().tensors.contains("scale"));
}

/// A contextual bandit: it shows one of two cues, and rewards the matching action.
struct Cue : Env {
  explicit Cue(bool has_choices, Space shown = Space::box({-1}, {1}))
      : discrete(has_choices), observations(std::move(shown)) {}

  Space observation_space() const override { return observations; }
  Space action_space() const override { return discrete ? Space::discrete(2) : Space::box({2}, {6}); }
  void reset(uint64_t seed, std::span<float> observation) override {
    cue = static_cast<float>(seed % 2);
    std::ranges::fill(observation, 0);
    observation.back() = cue;
  }
  Outcome step(std::span<const float> action, std::span<float> observation) override {
    std::ranges::fill(observation, 0);
    return {-std::abs(action[0] - (discrete ? cue : 3 + 2 * cue)), true};
  }

  bool discrete;
  Space observations;
  float cue = 0;
};

template <class Algorithm, class Options>
void check_learns(const Cue& task, const Options& options, int64_t steps) {
  Algorithm agent([&] { return std::make_unique<Cue>(task); }, options);
  Cue env = task;
  agent.learn(steps);
  CHECK(evaluate(agent.policy(), env, {.episodes = 20}).mean() > (task.discrete ? -0.01 : -0.25));
  const Scratch folder;
  agent.save_model(folder / "model.safetensors");
  CHECK(evaluate(*load_policy(folder.path(), 0, {}, options.actor), env).returns ==
        evaluate(agent.policy(), env).returns);
}

TEST_CASE("each algorithm learns to follow a cue") {
  check_learns<Td3>(
      Cue(false), Td3Options{.learning_rate = 3e-3, .batch_size = 32, .net_arch = {16, 16}, .noise_std = 0.3},
      1200);
  check_learns<Ddpg>(
      Cue(false),
      DdpgOptions{.learning_rate = 3e-3, .batch_size = 32, .net_arch = {16, 16}, .noise_std = 0.3}, 1000);
  for (const Space& observations : {Space::box({-1}, {1}), Space::discrete(3)})
    check_learns<Dqn>(Cue(true, observations), DqnOptions{.learning_rate = 1e-2, .net_arch = {8}}, 600);
  for (const bool discrete : {false, true}) {
    CAPTURE(discrete);
    const double log_std = discrete ? 0 : 0.5;
    const Cue task(discrete, Space::discrete(2));
    check_learns<Ppo>(task,
                      PpoOptions{.learning_rate = 2e-2,
                                 .n_steps = 32,
                                 .n_epochs = 4,
                                 .log_std_init = log_std,
                                 .net_arch = {8},
                                 .n_envs = 4},
                      5000);
    check_learns<Trpo>(task,
                       TrpoOptions{.learning_rate = 3e-2,
                                   .n_steps = 128,
                                   .n_critic_updates = 5,
                                   .target_kl = 0.05,
                                   .cg_max_steps = 5,
                                   .log_std_init = log_std,
                                   .net_arch = {8}},
                       5000);
    check_learns<Vpg>(task,
                      VpgOptions{.learning_rate = 3e-2,
                                 .n_steps = 64,
                                 .critic_learning_rate = 3e-2,
                                 .n_critic_updates = 3,
                                 .log_std_init = log_std,
                                 .net_arch = {8}},
                      8000);
  }
}

/// A conv net with batch norm, which must be in eval mode while it acts on one observation.
struct ConvNet : nn::Module {
  ConvNet(const NetworkSpec& spec, const Rng& rng)
      : conv(add_module("conv", nn::Conv2d(spec.observation[0], 4, 2, rng))),
        norm(add_module("norm", nn::BatchNorm(4))),
        head(add_module("head", nn::Mlp({4 + spec.actions, 16, spec.outputs}, nn::Activation::relu, rng))) {}

  Tensor features(const Tensor& images) const { return flatten(tanh(norm(conv(images))), 1); }
  Tensor operator()(const Tensor& images) const { return head(features(images)); }

  nn::Conv2d conv;
  nn::BatchNorm norm;
  nn::Mlp head;
};

struct ConvCritic : ConvNet {
  using ConvNet::ConvNet;
  Tensor operator()(const Tensor& images, const Tensor& action) const {
    return head(concatenate({features(images), action}, 1));
  }
};

TEST_CASE("an actor or a critic may be a custom conv net") {
  const Space images = Space::box(std::vector<float>(8, -1), std::vector<float>(8, 1), {2, 2, 2});
  const NetworkMaker conv = [](const NetworkSpec& spec, const Rng& rng) { return ConvNet(spec, rng); };
  const NetworkMaker critic = [](const NetworkSpec& spec, const Rng& rng) { return ConvCritic(spec, rng); };
  check_learns<Dqn>(Cue(true, images), DqnOptions{.learning_rate = 1e-2, .actor = conv}, 600);
  check_learns<Ppo>(Cue(true, images),
                    PpoOptions{.learning_rate = 1e-2, .n_steps = 64, .actor = conv, .critic = conv}, 600);
  check_learns<Trpo>(Cue(true, images),
                     TrpoOptions{.n_steps = 64, .n_critic_updates = 1, .cg_max_steps = 3, .actor = conv},
                     1000);
  check_learns<Sac>(
      Cue(false, images),
      SacOptions{.learning_rate = 3e-3, .batch_size = 32, .ent_coef = 0.02, .actor = conv, .critic = critic},
      700);

  const Scratch folder;
  const auto env = [&] { return std::make_unique<Cue>(true, images); };
  Dqn(env, {.actor = conv}).save_model(folder / "model.safetensors");
  CHECK_ERROR(load_policy(folder.path()), "give load_policy() its maker");
}

TEST_CASE("a callback adds columns of its own, and can stop a run") {
  const Scratch folder;
  const Callback callback{{"twice_steps"}, [](Agent& agent) {
                            agent.metrics().add("twice_steps", 2.0 * static_cast<double>(agent.steps()));
                            return agent.steps() != 25;
                          }};
  const Settings settings{{"algo", "vpg"},
                          {"env", "MountainCar-v0"},
                          {"steps", "30"},
                          {"log_every", "10"},
                          {"eval_episodes", "0"}};
  CHECK(train(settings, {folder.path(), 0, true}, callback).steps == 25);
  CHECK(resume({folder.path(), 0, true}, {}, callback).finished);
  const std::string rows = contents_of(folder / "metrics.csv");
  check_mentions(rows, "value_loss,twice_steps\n");
  check_mentions(rows, ",51\n");  // the mean of 42 to 60
}

}  // namespace
}  // namespace tachy::testing
