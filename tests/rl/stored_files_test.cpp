// The roles of an agent's state, and what its model file and checkpoint say about themselves.

#include <tachy/tachy.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace rl;
using experiment::Role;

/// The names up to their first dots, in order and with spaces between.
std::string stems_of(const NamedTensors& tensors) {
  std::set<std::string> stems;
  for (const auto& [name, tensor] : tensors) stems.insert(name.substr(0, name.find('.')));
  std::string text;
  for (const std::string& stem : stems) text += (text.empty() ? "" : " ") + stem;
  return text;
}

Td3Options with_all_state(int64_t n_steps = 2) {
  return {.learning_starts = 4,
          .batch_size = 2,
          .net_arch = {5, 6},
          .n_steps = n_steps,
          .normalize_obs = true,
          .normalize_reward = true};
}

TEST_CASE("each tensor of an agent has one role, which its checkpoint records") {
  const Td3 agent("Pendulum-v1", with_all_state());
  const auto stems = [&](Role role) { return stems_of(agent.state_of({role})); };
  CHECK(stems(Role::weights) == "actor");
  CHECK(stems(Role::statistics) == "action_high action_low obs_normalizer reward_normalizer");
  CHECK(stems(Role::auxiliary) == "actor_loss actor_target critics targets");
  CHECK(stems(Role::optimizer) == "actor_adam critic_adam");
  CHECK(stems(Role::experience) == "buffer pending");
  CHECK(stems(Role::loop) == "envs metrics noise returns rng skips_random_actions updates warm_up_rng");
  CHECK(identical(agent.model().tensors, agent.state_of({Role::weights, Role::statistics})));

  const Scratch folder;
  agent.save_checkpoint(folder / "checkpoint");
  check_mentions(load_safetensors(folder / "checkpoint").metadata.at("roles"),
                 R"("experience":["buffer.added","buffer.rows","buffer.rows.first_row","pending"])");
}

TEST_CASE("loading some roles leaves the others alone, whatever their shapes") {
  Td3 trained("Pendulum-v1", with_all_state());
  trained.learn(8);
  Td3 fresh("Pendulum-v1", with_all_state(1), 1);
  const std::set<Role> others{Role::auxiliary, Role::statistics, Role::experience, Role::loop};
  const NamedTensors before = snapshot(fresh.state_of(others));
  const std::set<Role> chosen{Role::weights, Role::optimizer};
  fresh.load_state_of(chosen, trained.state());
  CHECK(identical(fresh.state_of(chosen), trained.state_of(chosen)));
  CHECK(identical(fresh.state_of(others), before));
}

TEST_CASE("a state with any one tensor of another shape, or an unknown one, changes nothing") {
  Td3 trained("Pendulum-v1", with_all_state());
  trained.learn(8);
  Td3 fresh("Pendulum-v1", with_all_state(), 1);
  const NamedTensors before = snapshot(fresh.state());
  for (const char* name : {"actor.layers.2.bias", "buffer.rows", "pending", "updates", "returns", "metrics",
                           "obs_normalizer.var", "envs.0.observation", "action_low", "unknown"}) {
    CAPTURE(name);
    NamedTensors state = trained.state();
    state[name] = zeros({7});
    CHECK_THROWS_AS(fresh.load_state(state), InputError);
    CHECK(identical(fresh.state(), before));
  }
}

TEST_CASE("a model's architecture comes from its metadata, and must fit its tensors") {
  const Scratch folder;
  Td3("Pendulum-v1", with_all_state()).save_model(folder / "model");
  TensorFile file = load_safetensors(folder / "model");
  file.metadata.erase("checksum");
  const auto load_with = [&](const std::string& key, const std::string& value) {
    TensorFile edited = file;
    edited.metadata.at(key) = value;
    save_safetensors(folder / "edited", edited);
    load_policy(folder / "edited");
  };
  CHECK(file.metadata.at("network") == "mlp");
  CHECK(file.metadata.at("net_arch") == "5,6");
  CHECK(file.metadata.at("observation_shape") == "3");
  CHECK_ERROR(load_with("net_arch", "5,6000000000"), "[6, 5], and the metadata describes [6000000000, 5]");
  CHECK_ERROR(load_with("net_arch", "5,x"), "net_arch");
  CHECK_ERROR(load_with("observation_shape", "4"), "[5, 3], and the metadata describes [5, 4]");
  CHECK_ERROR(load_with("network", "lstm"), "unknown type 'lstm'");
}

TEST_CASE("a model of format 1 with a custom network and discrete observations opens") {
  const Scratch folder;
  save_safetensors(
      folder / "model",
      {{{"actor.weight", Tensor::from(std::vector<float>{1, 0, 1, 0, 1, 0}, {2, 3})},
        {"actor.bias", zeros({2})},
        {"action_low", zeros({1})},
        {"action_high", ones({1})},
        {"observation_shape", Tensor::from(std::vector<int64_t>{3})}},
       {{"tachy", "model"}, {"format_version", "1"}, {"policy", "greedy"}, {"one_hot", "true"}}});
  CHECK_ERROR(load_policy(folder / "model"), "give load_policy() its maker");
  const auto policy = load_policy(folder / "model", 0, {}, [](const NetworkSpec& spec, const Rng& rng) {
    return nn::Linear(spec.inputs(), spec.outputs, rng);
  });
  check_close(policy->act(Tensor::from(std::vector<float>{0, 1, 2}, {3, 1}), true), {0, 1, 0});
}

}  // namespace
}  // namespace tachy::testing
