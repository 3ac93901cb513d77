// Each algorithm against PyTorch, from the same weights and batches. See golden/make_algorithms.py and
// make_equations.py.

#include <algorithm>
#include <cmath>

#include <tachy/tachy.h>

#include "rl/overwrite.h"
#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

constexpr double kTolerance = 1e-5;
constexpr double kRate = 0.03;
constexpr int kUpdates = 4;
const std::vector<int64_t> kArch{6};

/// Runs `body` on each instruction set, with the environment's name and the golden tensors of the named case.
void on_case(const std::string& name, bool discrete,
             const std::function<void(const char* env, const NamedTensors&)>& body) {
  CAPTURE(name);
  NamedTensors all = load_safetensors(golden("algorithms.safetensors")).tensors;
  all.merge(load_safetensors(golden("equations.safetensors")).tensors);
  const NamedTensors data = under_prefix(name + ".", all);
  on_each_instruction_set([&] { body(discrete ? "LunarLander-v3" : "LunarLanderContinuous-v3", data); });
}

void check_state(const NamedTensors& state, const NamedTensors& data) {
  const NamedTensors expected = under_prefix("after.", data);
  REQUIRE(!expected.empty());
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    check_close(state.at(entry.first), entry.second, kTolerance);
  }
}

/// Updates on batch `i`, compiled as in step(), and checks as many metrics as the oracle has.
void check_update(OffPolicyAgent& agent, const NamedTensors& data, int i) {
  CAPTURE(i);
  std::vector<Tensor> batch;
  for (const char* part : {"obs", "action", "reward", "next_obs", "terminated"})
    batch.push_back(data.at(part)[i]);
  const auto update = compile([&](const std::vector<Tensor>& x) {
    return agent.update({x[0], x[1], x[2], x[3], x[4]});
  });
  const Tensor expected = data.at("figures")[i];
  check_close(slice(update(batch), 0, 0, expected.numel()), expected, kTolerance);
}

void check_off_policy(OffPolicyAgent& agent, const NamedTensors& data) {
  overwrite(agent, under_prefix("before.", data));
  for (int i = 0; i < kUpdates; ++i) check_update(agent, data, i);
  check_state(agent.state(), data);
}

/// Only step() counts updates and advances every(), so each update has a new agent that is told the count.
template <class Algorithm, class Options>
void check_delayed(const char* env, const Options& options, const NamedTensors& data) {
  NamedTensors state = under_prefix("before.", data);
  for (int i = 0; i < kUpdates; ++i) {
    Algorithm agent(make_env(env), options);
    state["updates"] = full({}, i, DType::int64);
    overwrite(agent, state);
    check_update(agent, data, i);
    state = snapshot(agent.state());
  }
  check_state(state, data);
}

/// `metric_names` names the metrics that the oracle has, in its order.
void check_on_policy(RolloutAgent& agent, const NamedTensors& data,
                     const std::vector<std::string>& metric_names) {
  overwrite(agent, under_prefix("before.", data));
  std::vector<Tensor> rollout;
  for (const char* part : {"obs", "action", "log_prob", "value", "advantage", "returns"})
    rollout.push_back(data.at(part));
  agent.update(rollout);
  check_state(agent.state(), data);

  const std::vector<std::string>& names = agent.metrics().names();
  const std::vector<std::optional<double>> means = agent.metrics().take();
  const std::vector<double> expected = data.at("figures").to_vector<double>();
  for (size_t i = 0; i < metric_names.size(); ++i) {
    CAPTURE(metric_names[i]);
    const double mean = means.at(std::ranges::find(names, metric_names[i]) - names.begin()).value_or(NAN);
    check_close(full({}, mean), {expected.at(i)}, kTolerance);
  }
}

TEST_CASE("TD3 agrees with Stable-Baselines3, with the actor and the targets moving in every second update") {
  on_case("td3", false, [](const char* env, const NamedTensors& data) {
    check_delayed<Td3>(env,
                       Td3Options{.learning_rate = kRate,
                                  .buffer_size = 1,
                                  .tau = 0.1,
                                  .gamma = 0.9,
                                  .target_policy_noise = 0.4,
                                  .net_arch = kArch},
                       data);
  });
}

TEST_CASE("DDPG agrees with Stable-Baselines3") {
  on_case("ddpg", false, [](const char* env, const NamedTensors& data) {
    Ddpg agent(make_env(env),
               {.learning_rate = kRate, .buffer_size = 1, .tau = 0.1, .gamma = 0.9, .net_arch = kArch});
    check_off_policy(agent, data);
  });
}

TEST_CASE("DQN and double DQN agree with Stable-Baselines3, with clipped gradients") {
  for (const bool double_q : {false, true}) {
    on_case(double_q ? "double_dqn" : "dqn", true, [&](const char* env, const NamedTensors& data) {
      Dqn agent(make_env(env), {.learning_rate = kRate,
                                .buffer_size = 1,
                                .gamma = 0.9,
                                .max_grad_norm = 0.2,
                                .double_q = double_q,
                                .net_arch = kArch});
      check_off_policy(agent, data);
    });
  }
}

TEST_CASE("PPO agrees with Stable-Baselines3, with clipped ratios, values and gradients") {
  const auto check = [](const std::string& name, bool discrete, double clip_range_vf) {
    on_case(name, discrete, [&](const char* env, const NamedTensors& data) {
      Ppo agent(make_env(env), {.learning_rate = kRate,
                                .n_epochs = 3,
                                .clip_range_vf = clip_range_vf,
                                .ent_coef = 0.1,
                                .vf_coef = 0.7,
                                .net_arch = kArch});
      check_on_policy(agent, data, {"policy_loss", "value_loss", "entropy", "clip_fraction"});
    });
  };
  check("ppo_discrete", true, 0);
  check("ppo_continuous", false, 0);
  check("ppo_clipped_value", false, 0.2);
}

TEST_CASE("TRPO with kl_reduction sum agrees with sb3-contrib, once that sums over an action's dimensions") {
  const auto check = [](const std::string& name, bool discrete, double target_kl, double damping) {
    on_case(name, discrete, [&](const char* env, const NamedTensors& data) {
      Trpo agent(make_env(env), {.learning_rate = kRate,
                                 .n_critic_updates = 3,
                                 .target_kl = target_kl,
                                 .kl_reduction = "sum",
                                 .cg_max_steps = 5,
                                 .cg_damping = damping,
                                 .net_arch = kArch});
      check_on_policy(agent, data, {"gain", "kl", "step_share", "value_loss"});
    });
  };
  check("trpo_discrete", true, 0.01, 0.1);
  check("trpo_continuous", false, 0.01, 0.1);
  // The line search shortens the step, for each of its two reasons.
  check("trpo_no_gain", false, 16, 0.1);
  check("trpo_too_far", false, 0.01, 0);
}

TEST_CASE("TRPO's target_kl and cg_damping are for the mean over an action's dimensions, as in sb3-contrib") {
  // The mean over two dimensions is half of the sum, so half of the limit and the damping take the same step.
  on_case("trpo_continuous", false, [](const char* env, NamedTensors data) {
    Trpo agent(make_env(env), {.learning_rate = kRate,
                               .n_critic_updates = 3,
                               .target_kl = 0.005,
                               .cg_max_steps = 5,
                               .cg_damping = 0.05,
                               .net_arch = kArch});
    data["figures"] = data.at("figures") * Tensor::from({1.0F, 0.5F, 1.0F, 1.0F});
    check_on_policy(agent, data, {"gain", "kl", "step_share", "value_loss"});
  });
  CHECK_ERROR(Trpo("Pendulum-v1", {.kl_reduction = "max"}), "must be mean or sum");
}

TEST_CASE("TRPO's Fisher product agrees with the explicit matrix") {
  for (const bool discrete : {true, false}) {
    const char* name = discrete ? "fisher_discrete" : "fisher_continuous";
    on_case(name, discrete, [](const char* env, const NamedTensors& data) {
      Trpo agent(make_env(env), {.net_arch = kArch});
      overwrite(agent, under_prefix("before.", data));
      const Tensor& vectors = data.at("vectors");
      for (int64_t i = 0; i < vectors.size(0); ++i)
        check_close(agent.fisher_product(data.at("obs"), vectors[i]), data.at("products")[i], kTolerance);
    });
  }
}

TEST_CASE("VPG agrees with PyTorch") {
  for (const bool discrete : {true, false}) {
    const char* name = discrete ? "vpg_discrete" : "vpg_continuous";
    on_case(name, discrete, [](const char* env, const NamedTensors& data) {
      Vpg agent(make_env(env), {.learning_rate = kRate,
                                .critic_learning_rate = 0.02,
                                .n_critic_updates = 3,
                                .ent_coef = 0.1,
                                .net_arch = kArch});
      check_on_policy(agent, data, {"policy_loss", "entropy", "value_loss"});
    });
  }
}

TEST_CASE("TQC agrees with the paper's equations") {
  on_case("tqc", false, [](const char* env, const NamedTensors& data) {
    Tqc agent(make_env(env), {.learning_rate = kRate,
                              .buffer_size = 1,
                              .tau = 0.1,
                              .gamma = 0.9,
                              .net_arch = kArch,
                              .n_quantiles = 5});
    check_off_policy(agent, data);
  });
}

TEST_CASE("CrossQ agrees with the paper's equations, during and after the warm-up of its batch norms") {
  for (const int64_t warmup : {100, 0}) {
    on_case(warmup > 0 ? "crossq_warming_up" : "crossq_renormalizing", false,
            [&](const char* env, const NamedTensors& data) {
              check_delayed<CrossQ>(env,
                                    CrossQOptions{.learning_rate = kRate,
                                                  .buffer_size = 1,
                                                  .gamma = 0.9,
                                                  .policy_delay = 2,
                                                  .net_arch = kArch,
                                                  .activation = nn::Activation::tanh,
                                                  .batch_norm_momentum = 0.3,
                                                  .renorm_warmup_steps = warmup,
                                                  .critic_net_arch = kArch},
                                    data);
            });
  }
}

TEST_CASE("duelling and quantile DQN agree with the papers' equations") {
  const auto check = [](const std::string& name, bool dueling, int64_t n_quantiles, bool double_q) {
    on_case(name, true, [&](const char* env, const NamedTensors& data) {
      Dqn agent(make_env(env), {.learning_rate = kRate,
                                .buffer_size = 1,
                                .gamma = 0.9,
                                .max_grad_norm = 0.2,
                                .double_q = double_q,
                                .dueling = dueling,
                                .n_quantiles = n_quantiles,
                                .net_arch = kArch});
      check_off_policy(agent, data);
    });
  };
  check("dueling_dqn", true, 1, false);
  check("quantile_dqn", false, 3, false);
  check("dueling_quantile_double_dqn", true, 3, true);
}

TEST_CASE("PQN agrees with the paper's equations") {
  on_case("pqn", true, [](const char* env, const NamedTensors& data) {
    Pqn agent(make_env(env),
              {.learning_rate = kRate, .n_epochs = 3, .max_grad_norm = 0.2, .net_arch = kArch});
    check_on_policy(agent, data, {"loss", "value"});
  });
}

TEST_CASE(
    "PQN's targets are the lambda-returns of the best allowed Q-values, across both ends of an episode") {
  struct MaskedByCount : ScriptedEnv {
    bool action_masks(std::span<float> mask) const override {
      masks[count].copy_to(mask);
      return true;
    }
    Tensor masks;
  };
  struct KeepsReturns : Pqn {
    using Pqn::Pqn;
    void update(const Rollout& rollout) override { returns = rollout.returns; }
    Tensor returns;
  };
  on_case("pqn_returns", true, [](const char* /*env*/, const NamedTensors& data) {
    auto env = std::make_unique<MaskedByCount>();
    env->actions = Space::discrete(4);
    env->masks = data.at("masks");
    env->meddle = [&script = *env](float& count, Outcome& outcome) {
      outcome.reward = count / 2;
      if (script.seeds.size() == 1) std::swap(outcome.terminated, outcome.truncated);
    };
    KeepsReturns agent(std::move(env), {.n_steps = 8, .gamma = 0.9, .net_arch = kArch, .action_masks = true});
    overwrite(agent, under_prefix("before.", data));
    agent.learn(8);
    check_close(agent.returns, data.at("returns"), kTolerance);
  });
}

TEST_CASE("A2C agrees with PyTorch's RMSprop, with clipped gradients and weight decay") {
  for (const bool discrete : {true, false}) {
    on_case(discrete ? "a2c_discrete" : "a2c_continuous", discrete,
            [&](const char* env, const NamedTensors& data) {
              struct Twice : A2c {
                using A2c::A2c;
                void update(const Rollout& rollout) override {
                  for (int i = 0; i < 2; ++i) A2c::update(rollout);
                }
              };
              Twice agent(make_env(env), {.learning_rate = kRate / 10,
                                          .ent_coef = 0.1,
                                          .vf_coef = 0.7,
                                          .normalize_advantage = !discrete,
                                          .net_arch = kArch,
                                          .weight_decay = discrete ? 0 : 0.05});
              check_on_policy(agent, data, {"policy_loss", "value_loss", "entropy"});
            });
  }
}

TEST_CASE("recurrent PPO agrees with a loop over PyTorch's cells, from stored states and across episodes") {
  for (const std::string core : {"lstm", "gru"}) {
    on_case(core + "_ppo", true, [&](const char* env, const NamedTensors& data) {
      Ppo agent(make_env(env), {.learning_rate = kRate,
                                .n_epochs = 3,
                                .ent_coef = 0.1,
                                .vf_coef = 0.7,
                                .max_grad_norm = 0.2,
                                .net_arch = kArch,
                                .recurrent = core,
                                .lstm_hidden_size = 3,
                                .n_lstm_layers = core == "lstm" ? 2 : 1});
      check_on_policy(agent, data, {"policy_loss", "value_loss", "entropy"});
    });
  }
}

TEST_CASE("PPO with state-dependent exploration acts and learns as Stable-Baselines3's") {
  struct Exploring : Ppo {
    using Ppo::explore;
    using Ppo::Ppo;
  };
  on_case("sde_ppo", false, [](const char* env, const NamedTensors& data) {
    Exploring agent(env, {.learning_rate = kRate,
                          .n_steps = 1,
                          .n_epochs = 3,
                          .ent_coef = 0.1,
                          .vf_coef = 0.7,
                          .net_arch = kArch,
                          .n_envs = 12,
                          .use_sde = true});
    overwrite(agent, under_prefix("before.", data));
    const auto [action, log_prob] = agent.explore(data.at("obs"));
    check_close(action, data.at("action"), kTolerance);
    check_close(log_prob, data.at("explored_log_prob"), kTolerance);
    check_on_policy(agent, data, {"policy_loss", "value_loss", "entropy"});
  });
}

}  // namespace
}  // namespace tachy::testing
