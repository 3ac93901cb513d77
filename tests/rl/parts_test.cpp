// Memory, masks, columns and loops of one's own, alone and together.

#include <tachy/tachy.h>

#include "rl/mixed_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

const Space kNumbers = Space::box({0, 0}, {3, 3});
const Space kPixelsAndNumbers = Space::dict({{"image", Space::bytes({5, 4, 2})}, {"numbers", kNumbers}});
const Space kMixedActions = Space::tuple({Space::multi_discrete({3, 3, 2}), Space::box({-1}, {0.5})});

const MixedEnv& mixed_env_of(const Agent& agent) { return dynamic_cast<const MixedEnv&>(agent.env()); }

/// Keeps each rollout, and learns nothing.
struct RolloutKeeper : Ppo {
  RolloutKeeper(EnvSource env, const PpoOptions& options) : Ppo(std::move(env), options) {
    add_column({"cost", {}, DType::int64});
    add_column({"twice", {2}},
               [](int64_t index, std::span<float> value) { std::ranges::fill(value, 2.0F * index); });
  }
  void update(const Rollout& rollout) override { rollouts.push_back(rollout); }
  using Ppo::distribution_and_value;
  using Ppo::minibatches;

  std::vector<Rollout> rollouts;
};

TEST_CASE("a recurrent network gives a sequence the probabilities and values that it had step by step") {
  for (const auto& [core, shared] : {std::pair("lstm", false), {"gru", true}}) {
    CAPTURE(core);
    // The length does not divide n_steps, and episodes end within sequences and go on across rollouts.
    RolloutKeeper agent(mixed_envs(kNumbers, kMixedActions), {.n_steps = 7,
                                                              .net_arch = {4},
                                                              .init = nn::Init::pytorch,
                                                              .n_envs = 2,
                                                              .action_masks = true,
                                                              .recurrent = core,
                                                              .lstm_hidden_size = 3,
                                                              .n_lstm_layers = 2,
                                                              .sequence_length = 4,
                                                              .shared_lstm = shared});
    agent.learn(28);
    const Rollout& rollout = agent.rollouts.at(1);
    REQUIRE(rollout.value.shape() == Shape{4, 4});
    const auto [actions, values] = agent.distribution_and_value(rollout.obs);
    check_close(actions.log_prob(rollout.action), rollout.log_prob, 1e-5);
    check_close(values, rollout.value, 1e-5);
    CHECK(identical(rollout.action[0][3], rollout.action[1][0]));
    check_close(slice(rollout.columns.at("twice"), 1, 0, 1), {0, 0, 0, 0, 2, 2, 2, 2});
    const Tensor starts = squeeze(slice(rollout.obs, 2, 10, 11), 2);
    CHECK(identical(starts == 1, rollout.columns.at("cost") == 1));

    const std::vector<Rollout> batches = agent.minibatches(rollout, 13);
    REQUIRE(batches.size() == 2);
    CHECK(batches[0].columns.at("twice").shape() == Shape{3, 4, 2});
    const RolloutFunction<Tensor> total(
        [](const Rollout& batch) { return sum(batch.columns.at("cost")).to(DType::float32); });
    check_close(total(batches[0]) + total(batches[1]), total(rollout));
  }
}

TEST_CASE("predict carries the state that training had") {
  RolloutKeeper agent(mixed_envs(kNumbers, Space::box({-99}, {99})), {.n_steps = 9,
                                                                      .log_std_init = -20,
                                                                      .net_arch = {},
                                                                      .init = nn::Init::pytorch,
                                                                      .recurrent = "lstm",
                                                                      .lstm_hidden_size = 3});
  agent.learn(9);
  const Rollout& rollout = agent.rollouts.at(0);
  std::vector<float> state(agent.policy().state_size());
  std::vector<float> action(1);
  for (int64_t t = 0; t < 9; ++t) {
    const std::vector<float> row = rollout.obs[0][t].to_vector<float>();
    if (row[2] == 1) std::ranges::fill(state, 0.0F);
    agent.policy().predict(std::span(row).first(2), action, {.state = state});
    check_close(Tensor::from(action), rollout.action[0][t]);
  }
  CHECK_ERROR(agent.policy().predict(std::vector<float>(2), action), "recurrent state has size 6");
  CHECK_ERROR(agent.policy().act(zeros({2}), true), "needs its state");
}

TEST_CASE("a recurrent, masked PPO on pixels and numbers takes no masked action, and resumes to the bit") {
  const PpoOptions options{.n_steps = 6,
                           .batch_size = 6,
                           .n_epochs = 1,
                           .net_arch = {4},
                           .n_envs = 2,
                           .normalize_obs = true,
                           .features_dim = 4,
                           .action_masks = true,
                           .layer_norm = true,
                           .weight_decay = 0.1,
                           .recurrent = "lstm",
                           .lstm_hidden_size = 3};
  const auto envs = mixed_envs(kPixelsAndNumbers, kMixedActions);
  const Scratch folder;
  Ppo whole(envs, options);
  whole.learn(16);
  whole.save_checkpoint(folder / "checkpoint");
  whole.learn(22);
  Ppo resumed(envs, options, 1);
  resumed.load_checkpoint(folder / "checkpoint");
  resumed.learn(22);
  CHECK(identical(resumed.state(), whole.state()));
  CHECK(mixed_env_of(whole).masked + mixed_env_of(whole).outside == 0);

  whole.save_model(folder / "model");
  const auto loaded = load_policy(folder / "model");
  CHECK(loaded->action_space() == kMixedActions);
  MixedEnv env(kPixelsAndNumbers, kMixedActions);
  CHECK(evaluate(*loaded, env, {.episodes = 3}).returns ==
        evaluate(whole.policy(), env, {.episodes = 3}).returns);
  evaluate(*loaded, env, {.episodes = 5, .greedy = false});
  CHECK(env.masked == 0);
}

TEST_CASE("DQN takes no masked action, and its target takes none either") {
  for (const bool masks : {true, false}) {
    Dqn agent(mixed_envs(kNumbers, Space::multi_discrete({3, 2})), {.learning_starts = 20,
                                                                    .batch_size = 2,
                                                                    .exploration_initial_eps = 0.5,
                                                                    .net_arch = {},
                                                                    .action_masks = masks});
    agent.learn(60);
    CHECK((mixed_env_of(agent).masked == 0) == masks);
  }
  Dqn agent(mixed_envs(kNumbers, Space::discrete(2)), {.gamma = 0.5, .net_arch = {}, .action_masks = true});
  NamedTensors state = agent.state();
  for (const char* name : {"actor.layers.0.weight", "actor.layers.0.bias", "target.layers.0.weight"})
    state.at(name).assign(0);
  state.at("target.layers.0.bias").assign(Tensor::from({0.8, 100}));
  const Tensor row = Tensor::from({0, 0, 1, 0}, {1, 4});
  check_close(agent.update({row, zeros({1, 1}), zeros({1}), row, zeros({1})})[0], {0.5 * 0.4 * 0.4});
}

TEST_CASE("an algorithm that ignores the mask is stopped before the environment gets its action") {
  struct Careless : Dqn {
    using Dqn::Dqn;
    Tensor explore(const Tensor& /*obs*/) override { return zeros({1}); }
  } agent(mixed_envs(kNumbers, Space::discrete(4)),
          {.learning_starts = 0, .train_freq = 99, .action_masks = true});
  CHECK_ERROR(agent.learn(50), "chose the masked action 0");
  CHECK(mixed_env_of(agent).masked == 0);
}

TEST_CASE("an n-step transition has the columns of its first step") {
  struct Costly : Dqn {
    explicit Costly(const char* name) : Dqn(mixed_envs(kNumbers, Space::discrete(2)), {.n_steps = 9}) {
      add_column({name});
    }
  } agent("cost");
  agent.learn(40);
  const Tensor costs = agent.buffer().sample(200, Rng(0)).columns.at("cost");
  check_close(stack({min(costs), max(costs)}), {1, 5});
  CHECK_ERROR(Costly("price").step(), "needs info[\"price\"]");
}

// clang-format off
#define BANDIT_OPTIONS(X) \
  X(double, gamma, 0, from(0, 1), "Unused") \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 4) \
  TACHY_AGENT_OPTIONS(X)
// clang-format on

struct BanditOptions {
  TACHY_OPTIONS(BANDIT_OPTIONS)
};

/// Has neither a buffer nor rollouts: it regresses each step's reward at once.
struct Bandit : Agent {
  Bandit()
      : Agent(mixed_envs(kNumbers, Space::discrete(3)), BanditOptions{.n_envs = 4}, {"loss"}, 0, {}),
        q(new_actor({}, spec_for(3)), action_space()),
        adam(new_adam("adam", q.parameters(), 0.1)) {}
  const Policy& policy() const override { return q; }
  void step() override {
    const Transitions batch = step_envs(q.explore(observations(), 1, rng()));
    const Tensor loss = nn::mse_loss(q.select(q.body()(batch.obs), batch.action), batch.reward);
    optimizer_step(adam, loss, 0.1);
    note_update(loss);
  }

  GreedyPolicy q;
  nn::Adam adam;
};

TEST_CASE("an algorithm that is neither on-policy nor off-policy learns, and resumes to the bit") {
  const Scratch folder;
  Bandit whole;
  whole.learn(120);
  whole.save_checkpoint(folder / "checkpoint");
  whole.learn(20);
  check_close(whole.policy().act(Tensor::from({0, 0, 3, 1}, {2, 2}), true), {2, 2});
  Bandit resumed;
  resumed.load_checkpoint(folder / "checkpoint");
  resumed.learn(20);
  CHECK(identical(resumed.state(), whole.state()));
}

TEST_CASE("state-dependent noise is one function of the observation until it is drawn again") {
  RolloutKeeper agent(
      mixed_envs(Space::box({0}, {1}), Space::box({-1}, {1})),
      {.n_steps = 24, .net_arch = {3}, .init = nn::Init::pytorch, .use_sde = true, .sde_sample_freq = 12});
  agent.learn(24);
  const Rollout& rollout = agent.rollouts.at(0);
  const std::vector<float> actions = rollout.action.to_vector<float>();
  CHECK(std::set(actions.begin(), actions.begin() + 12).size() == 2);
  CHECK(std::set(actions.begin(), actions.end()).size() == 4);
  check_close(agent.policy().distribution(rollout.obs).log_prob(rollout.action), rollout.log_prob, 1e-5);
}

TEST_CASE("state-dependent noise lasts for sde_sample_freq steps, also across updates") {
  const auto steps_with_draws = [](Agent&& agent) {
    std::vector<int> steps;
    for (int step = 0; step < 9; ++step) {
      const NamedTensors before = snapshot(under_prefix("sde_noise", agent.state()));
      agent.step();
      if (!identical(under_prefix("sde_noise", agent.state()), before)) steps.push_back(step);
    }
    return steps;
  };
  const auto env = mixed_envs(kNumbers, Space::box({-1}, {1}));
  CHECK(steps_with_draws(Sac(env, {.net_arch = {3}, .n_envs = 2, .use_sde = true, .sde_sample_freq = 4})) ==
        std::vector{0, 4, 8});
  CHECK(steps_with_draws(Sac(env, {.train_freq = 3, .net_arch = {3}, .use_sde = true})) ==
        std::vector{0, 3, 6});
  CHECK(steps_with_draws(
            RolloutKeeper(env, {.n_steps = 2, .net_arch = {3}, .use_sde = true, .sde_sample_freq = 5})) ==
        std::vector{0, 5});
}

TEST_CASE("parts that cannot combine are refused at construction") {
  CHECK_ERROR(Ppo("Pendulum-v1", {.action_masks = true}), "action_masks is for discrete actions");
  CHECK_ERROR(Ppo("CartPole-v1", {.use_sde = true}), "use_sde is for continuous actions");
  CHECK_ERROR(Ppo("CartPole-v1", {.encoder = "nature-cnn"}), "needs an image");
  CHECK_ERROR(Ppo("CartPole-v1", {.encoder = "impla"}), "did you mean 'impala'");
  CHECK_ERROR(Ppo("CartPole-v1", {.recurrent = "rnn"}), "known: none, lstm, gru");
  CHECK_ERROR(Ppo("CartPole-v1", {.recurrent = "gru", .sequence_length = 65}),
              "at most n_steps and batch_size");
  CHECK_ERROR(Sac(mixed_envs(kNumbers, kMixedActions)), "SAC needs continuous actions");
  CHECK_ERROR(Dqn(mixed_envs(kNumbers, Space::multi_binary(30))), "each combination of choices");
  const NetworkMaker linear = [](const NetworkSpec& spec, const Rng& rng) {
    return nn::Linear(spec.inputs(), spec.outputs, rng);
  };
  CHECK_ERROR(Sac("Pendulum-v1", {.use_sde = true, .actor = linear}), "cannot be one of your own");
  const EncoderMaker encoder = [](const Space& space, const Rng& rng) {
    return nn::Linear(space.size(), 2, rng);
  };
  CHECK_ERROR(Ppo("CartPole-v1", {.encoder = "impala", .make_encoder = encoder}), "not both");
  CHECK_ERROR(Ppo("CartPole-v1", {.features_dim = 8, .make_encoder = encoder}), "no effect on the encoder");
}

}  // namespace
}  // namespace tachy::testing
