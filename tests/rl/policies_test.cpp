// Distributions over mixed actions, Q-values of several choices, and what networks get from a row.

#include <cmath>
#include <numbers>

#include <tachy/tachy.h>

#include "rl/mixed_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;

TEST_CASE("a dict space lays its leaves side by side") {
  const Space space = Space::dict({{"arm", Space::tuple({Space::box({-1}, {2}), Space::discrete(3)})},
                                   {"eye", Space::bytes({1, 2}, 7)},
                                   {"keys", Space::multi_binary(2)}});
  CHECK(to_string(space) ==
        "Dict(arm.0: Box(1), arm.1: Discrete(3), eye: Bytes(1, 2), keys: MultiBinary(2))");
  CHECK(space.high() == std::vector<float>{2, 2, 7, 7, 1, 1});
  CHECK(space.counts() == std::vector<int64_t>{0, 3, 0, 0, 2, 2});
  CHECK(space.mask_size() == 7);
  const std::vector<Tensor> leaves = preprocess(space, Tensor::from({0.5, 2, 7, 0, 0, 1}));
  CHECK(leaves[2].shape() == Shape{1, 1, 2});
  check_close(Encoder::joined(leaves), {0.5, 0, 0, 1, 1, 0, 0, 1});
  CHECK_ERROR(Space::dict({{"a", space}, {"a.eye", space.parts()[0].space}}), "'a.eye' is empty or taken");
  CHECK_ERROR(Space::multi_discrete({2, 0}), "the count must be from 1");
  CHECK_ERROR(Space::bytes({1 << 20, 1 << 20}), "must hold from 1 to");
}

TEST_CASE("a distribution over choices and real numbers is their product, and a mask renormalises it") {
  // A choice of three with weights 1, 2 and 5; a normal of mean 1 and deviation 2; a choice of two with 1
  // and 3.
  const Tensor outputs = Tensor::from({0, std::log(2), std::log(5), 1, 0, std::log(3)});
  const ActionDistribution all(outputs, Tensor::from({std::log(2)}), {3, 0, 2});
  const ActionDistribution some = all.masked(Tensor::from({1, 1, 0, 1, 1}));
  const double normal = -0.5 - std::log(2 * std::sqrt(2 * std::numbers::pi));
  const Tensor action = Tensor::from({1, 3, 0});
  check_close(all.mode(), {2, 1, 1});
  check_close(some.mode(), {1, 1, 1});
  check_close(all.log_prob(action), {std::log(2.0 / 8) + normal + std::log(0.25)});
  check_close(some.log_prob(action), {std::log(2.0 / 3) + normal + std::log(0.25)});
  const auto entropy = [](double p) { return -p * std::log(p) - (1 - p) * std::log(1 - p); };
  check_close(some.entropy(), {entropy(1.0 / 3) - normal + entropy(0.25)});
  check_close(some.kl_divergence(all), {std::log(8.0 / 3)});
  const Tensor slopes = grad(some.entropy() + some.log_prob(action), outputs);
  CHECK(tachy::all(isfinite(slopes)).item<bool>());
  CHECK(slopes[2].item<float>() == 0);

  const Tensor samples =
      some.with(broadcast_to(some.outputs(), {20'000, 6}), some.log_stddev()).sample(Rng(0));
  check_close(mean(samples, 0), {2.0 / 3, 1, 0.75}, 0.02);
  CHECK(max(slice(samples, 1, 0, 1)).item<float>() == 1);
}

TEST_CASE(
    "a greedy policy has quantiles for each combination of choices, and takes the best that is allowed") {
  const Network network = make_network(mlp_maker({}, nn::Activation::relu), {{1}, 0, 12}, Rng(0));
  // The means of the pairs of quantiles, for the actions (0, 0), (0, 1), (0, 2), (1, 0), (1, 1) and (1, 2).
  const Tensor means = Tensor::from({3, 1, 4, 2, 9, 6});
  const Tensor outputs = flatten(stack({means - 1, means + 1}, 1));
  network.module().load_state({{"layers.0.weight", zeros({12, 1})}, {"layers.0.bias", outputs}});
  const GreedyPolicy policy(network, Space::multi_discrete({2, 3}));
  const Tensor obs = zeros({3, 1});
  const Tensor masks = Tensor::from({1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 0, 1, 1, 0}, {3, 5});
  check_close(policy.decide(obs, masks, {}, true).action, {1, 1, 1, 2, 0, 0});
  check_close(policy.select(outputs, Tensor::from({0, 2})), {3, 5});
  std::vector<float> action(2);
  CHECK_ERROR(policy.predict(std::vector{0.0F}, action, {.action_mask = std::vector<float>{1, 1, 0, 0, 0}}),
              "allows no choice in dimension 1");
}

/// Counts its calls, and takes the leaves by name.
struct CountingEncoder : nn::Module {
  CountingEncoder(int* counter, const Rng& rng)
      : calls(counter), linear(add_module("linear", nn::Linear(3, 4, rng))) {}
  Tensor operator()(const NamedTensors& obs) const {
    ++*calls;
    return linear(concatenate({obs.at("x"), obs.at("k")}, 1));
  }

  int* calls;
  nn::Linear linear;
};

TEST_CASE("an encoder that actor and critic share runs once in an update, and is stored once") {
  const Space observations = Space::dict({{"k", Space::discrete(2)}, {"x", Space::box({0}, {3})}});
  int calls = 0;
  const EncoderMaker maker = [&](const Space&, const Rng& rng) { return CountingEncoder(&calls, rng); };
  for (const bool shares : {true, false}) {
    Ppo agent(mixed_envs(observations, Space::discrete(2)),
              {.n_epochs = 1, .net_arch = {}, .share_features_extractor = shares, .make_encoder = maker});
    CHECK(agent.state().contains("critic.encoder.linear.weight") != shares);
    calls = 0;
    agent.update(std::vector{ones({4, 2}), ones({4, 1}), ones({4}), ones({4}), ones({4}), ones({4})});
    CHECK(calls == (shares ? 1 : 2));

    const Scratch folder;
    agent.save_model(folder / "model");
    CHECK_ERROR(load_policy(folder / "model"), "encoder is one of your own");
    CHECK(identical(load_policy(folder / "model", 0, {}, {}, maker)->model().tensors,
                    agent.policy().model().tensors));
  }
}

TEST_CASE("target critics follow their shared encoder") {
  int calls = 0;
  Sac agent(
      mixed_envs(Space::dict({{"k", Space::discrete(2)}, {"x", Space::box({0}, {3})}}), Space::box({0}, {1})),
      {.learning_starts = 2,
       .batch_size = 2,
       .tau = 0.25,
       .net_arch = {},
       .make_encoder = [&](const Space&, const Rng& rng) { return CountingEncoder(&calls, rng); }});
  const NamedTensors before = snapshot(agent.state());
  agent.learn(3);
  const NamedTensors after = agent.state();
  const std::string name = ".q1.encoder.linear.weight";
  CHECK_FALSE(after.contains("targets.q2.encoder.linear.weight"));
  CHECK_FALSE(identical(after.at("critics" + name), before.at("critics" + name)));
  check_close(after.at("targets" + name),
              lerp(before.at("critics" + name), after.at("critics" + name), 0.25));
}

/// A head whose outputs do not depend on its input.
struct BlindHead : nn::Module {
  explicit BlindHead(int64_t outputs) : bias(add_parameter("bias", zeros({outputs}))) {}
  Tensor operator()(const Tensor& input) const { return 0 * sum(input, 1, true) + bias; }

  Tensor bias;
};

TEST_CASE("an actor's loss reaches a shared encoder by the action, and not by the critics' features") {
  int calls = 0;
  const auto envs =
      mixed_envs(Space::dict({{"k", Space::discrete(2)}, {"x", Space::box({0}, {3})}}), Space::box({0}, {1}));
  const NetworkMaker blind = [](const NetworkSpec& spec, const Rng&) { return BlindHead(spec.outputs); };
  for (const bool is_blind : {true, false}) {
    Sac agent(envs,
              {.learning_starts = 2,
               .batch_size = 2,
               .net_arch = {},
               .share_features_extractor = true,
               .actor = is_blind ? blind : NetworkMaker(),
               .make_encoder = [&](const Space&, const Rng& rng) { return CountingEncoder(&calls, rng); }});
    const NamedTensors before = snapshot(under_prefix("actor.encoder.", agent.state()));
    REQUIRE(before.size() == 2);
    agent.learn(4);
    CHECK(identical(under_prefix("actor.encoder.", agent.state()), before) == is_blind);
  }
}

TEST_CASE("a normaliser leaves images, choices and masks as they are") {
  const Normalizer normalizer(
      Space::tuple({Space::bytes({1, 1, 1}), Space::box({0}, {9}), Space::discrete(9)}), 4);
  normalizer.update(std::vector<float>{200, 2, 7, 1, 100, 6, 3, 0});
  const std::vector<float> row{200, 8, 7, 1};
  std::vector<float> on_host(4);
  normalizer(row, on_host.data());
  check_close(Tensor::from(on_host), {200, 2, 7, 1});
  check_close(normalizer(Tensor::from(row)), {200, 2, 7, 1});
}

}  // namespace
}  // namespace tachy::testing
