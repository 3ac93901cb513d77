// Options that belong to some algorithms, and how they meet presets.

#include <tachy/rl/train/training.h>
#include <tachy/tachy.h>

#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

TEST_CASE("an algorithm refuses an option that would have no effect") {
  const char* env = "Pendulum-v1";
  const std::vector<int64_t> small{4};
  const NetworkMaker own = mlp_maker(small, nn::Activation::relu);
  CHECK_ERROR(Sac(env, {.net_arch = small, .log_std_init = -1}),
              "log_std_init has no effect without use_sde");
  CHECK_ERROR(Tqc(env, {.net_arch = small, .log_std_init = -1}), "without use_sde");
  CHECK_ERROR(CrossQ(env, {.net_arch = small, .critic_net_arch = small, .log_std_init = -1}),
              "without use_sde");
  CHECK_NOTHROW(Sac(env, {.net_arch = small, .use_sde = true, .log_std_init = -1}));
  CHECK_ERROR(Tqc(env, {.ent_coef = 0.1, .target_entropy = -2, .net_arch = small}), "target_entropy has no");
  CHECK_ERROR(Tqc(env, {.net_arch = small, .n_quantiles = 2}), "must be less than n_quantiles");
  CHECK_ERROR(CrossQ(env, {.renorm_warmup_steps = 5, .actor = own, .critic = own}),
              "renorm_warmup_steps has no");
  CHECK_ERROR(Dqn("CartPole-v1", {.dueling = true, .actor = own}), "dueling has no effect");
  CHECK_ERROR(Pqn(env), "PQN needs discrete actions");
}

TEST_CASE("a preset's details of a feature go with it, and the user's own are refused") {
  const experiment::Settings task{{"algo", "ppo"}, {"env", "CartPoleNoVel-v1"}};
  const auto width_with = [&](experiment::Settings given) {
    given.insert(task.begin(), task.end());
    rl::detail::Training training(given, true);
    return training.plan().set.settings().at("lstm_hidden_size");
  };
  CHECK(width_with({{"recurrent", "none"}}) == PpoOptions().lstm_hidden_size);
  CHECK(width_with({{"recurrent", "gru"}}) == width_with({}));
  CHECK(width_with({}) != PpoOptions().lstm_hidden_size);
  CHECK_ERROR(width_with({{"recurrent", "none"}, {"lstm_hidden_size", 8}}), "need recurrent");
}

TEST_CASE("a list as net_arch is also for CrossQ's critics, as in sb3-contrib") {
  const auto critics_with = [](experiment::Settings given) {
    given.insert({{"algo", "crossq"}, {"env", "Pendulum-v1"}});
    return rl::detail::Plan(given, false).set.settings().at("critic_net_arch").text();
  };
  CHECK(critics_with({}) == "1024,1024");
  CHECK(critics_with({{"net_arch", {8}}}) == "auto");
  CHECK(critics_with({{"net_arch", {8}}, {"critic_net_arch", {5}}}) == "5");
}

/// It allows two of four actions, and which two changes at each step.
struct AlternatingMasks : ScriptedEnv {
  AlternatingMasks() { actions = Space::discrete(4); }
  bool action_masks(std::span<float> mask) const override {
    for (int i = 0; i < 4; ++i) mask[i] = (i + count) % 2 == 0 ? 1 : 0;
    return true;
  }
};

TEST_CASE("PQN and duelling quantile DQN take only allowed actions") {
  const auto check = [](Agent&& agent) {
    agent.set_budget(48);
    agent.learn(48);
    CHECK(agent.updates() > 0);
    const std::vector<float>& taken = static_cast<const ScriptedEnv&>(agent.env()).received;
    REQUIRE(taken.size() == 48);
    for (size_t t = 0; t < taken.size(); ++t) CHECK((static_cast<size_t>(taken[t]) + t % 3) % 2 == 0);
  };
  check(Pqn(std::make_unique<AlternatingMasks>(), {.n_steps = 8, .net_arch = {4}, .action_masks = true}));
  check(Dqn(std::make_unique<AlternatingMasks>(), {.learning_starts = 8,
                                                   .batch_size = 4,
                                                   .double_q = true,
                                                   .dueling = true,
                                                   .n_quantiles = 3,
                                                   .net_arch = {4},
                                                   .n_steps = 2,
                                                   .action_masks = true}));
}

}  // namespace
}  // namespace tachy::testing
