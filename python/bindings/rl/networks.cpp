// Spaces, networks and policies, for tachy.rl.

#include <tachy/core/ops.h>
#include <tachy/rl/rollout_agent.h>

#include "nn/nn.h"
#include "nn/objects.h"
#include "rl/parts.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using rl::ActionDistribution;
using rl::Critics;
using rl::Network;
using rl::NetworkPolicy;
using rl::Normalizer;
using rl::Space;

template <class T>
using Held = nb::pointer_and_handle<T>;

nb::typed<nb::object, Network> network_of(const Network& network, nb::handle owner) {
  return owned_by(nb::cast(network, nb::rv_policy::copy), owner);
}

void bind_space(nb::module_& module) {
  static constexpr std::array kKinds{"box", "bytes", "discrete", "multi_discrete", "multi_binary", "dict"};
  nb::class_<Space>(module, "Space",
                    "The observations or actions of an agent. A value is a flat row of floats.")
      .def_prop_ro(
          "kind", [](const Space& self) { return kKinds.at(static_cast<size_t>(self.kind())); },
          "box, bytes, discrete, multi_discrete, multi_binary or dict.")
      .def_prop_ro("is_discrete", &Space::is_discrete, "Whether it is a single choice.")
      .def_prop_ro("size", &Space::size, "The number of floats in one value.")
      .def_prop_ro(
          "shape", [](const Space& self) { return Shape(self.shape()); }, "The shape of a box.")
      .def_prop_ro("count", &Space::count, "The number of choices of a discrete space; 0 for any other.")
      .def_prop_ro("counts", &Space::counts, "For each float, the number of its choices; 0 in a box.")
      .def_prop_ro("mask_size", &Space::mask_size, "The size of an action mask.")
      .def_prop_ro(
          "low", [](const Space& self) { return Tensor::from(self.low()); }, "The least of each float.")
      .def_prop_ro(
          "high", [](const Space& self) { return Tensor::from(self.high()); }, "The greatest of each float.")
      .def(
          "leaves",
          [](const Space& self) {
            std::vector<std::tuple<std::string, int64_t, Space>> all;
            for (const auto& [name, offset, leaf] : self.leaves()) all.emplace_back(name, offset, leaf);
            return all;
          },
          "The name, offset and space of each part that is not a dict.")
      .def("__repr__", [](const Space& self) { return to_string(self); });
  nb::class_<Normalizer>(module, "Normalizer", "Normalises vectors by their running mean and variance.")
      .def_prop_ro("is_on", &Normalizer::is_on, "Whether it changes values.")
      .def(
          "__call__", [](const Normalizer& self, const Tensor& x) { return self(x); }, "x"_a, "Normalises.");
}

void bind_makers(nb::module_& module) {
  using rl::MlpOptions;
  using rl::NetworkSpec;
  nb::class_<NetworkSpec>(module, "NetworkSpec", "The inputs and outputs that a network's head must have.")
      .def(nb::init<Shape, int64_t, int64_t>(), "observation"_a, "actions"_a = 0, "outputs"_a = 0)
      .def_prop_ro(
          "observation", [](const NetworkSpec& self) { return self.observation; },
          "The shape of one observation, or of its features after an encoder or a recurrent core.")
      .def_ro("actions", &NetworkSpec::actions, "The size of an action for a Q-function; else 0.")
      .def_ro("outputs", &NetworkSpec::outputs, "The outputs for each observation.")
      .def_prop_ro("inputs", &NetworkSpec::inputs, "The size of an observation and an action together.");
  nb::class_<MlpOptions>(module, "MlpOptions", "Describes the default head.")
      .def_rw("net_arch", &MlpOptions::net_arch, "Widths of the hidden layers.")
      .def_rw("activation", &MlpOptions::activation, "Activation function.")
      .def_rw("layer_norm", &MlpOptions::layer_norm, "Layer norm before each activation.")
      .def_rw("batch_renorm", &MlpOptions::batch_renorm, "Batch renormalisation before each dense layer.")
      .def_rw("value_outputs", &MlpOptions::value_outputs,
              "The outputs of a duelling network's value stream.")
      .def_rw("output_gain", &MlpOptions::output_gain, "Scales the initial weights of the last layer.");
  const nb::class_<NetworkMakerObject> maker(module, "NetworkMaker", "A maker of built-in heads.");
  module.def(
      "mlp_maker",
      [](const MlpOptions& options) {
        return NetworkMakerObject{rl::mlp_maker(experiment::checked(options))};
      },
      "options"_a, "A multilayer perceptron as the head.");
}

void bind_network(nb::module_& module) {
  using Actions = const std::optional<Tensor>&;
  nb::class_<Network>(module, "Network", nb::dynamic_attr(),
                      "An actor or a critic: an optional encoder, an optional recurrent core, and a head.")
      .def(
          "__call__",
          [](const Network& self, const Tensor& obs, Actions action) {
            return action ? self(obs, *action) : self(obs);
          },
          "obs"_a, "action"_a = nb::none(), "The outputs for rows of observations.")
      .def("features", &Network::features, "obs"_a, "What the head gets, with one batch axis.")
      .def("action_mask", &Network::action_mask, "obs"_a, "The rows' action masks, or None.")
      .def_prop_ro("spec", &Network::spec, nb::rv_policy::copy, "The inputs and outputs of its head.")
      .def("parameters", &Network::parameters,
           "Its parameters, without those that it shares with an earlier network.")
      .def("state", &Network::state, "Its parameters and buffers by name. They are not copies.")
      .def(
          "train", [](const Network& self, bool on) { self.module().train(on); }, "on"_a = true,
          "Sets its mode.")
      .def("polyak_update", &Network::polyak_update, "source"_a, "tau"_a,
           "For a target network: moves it the fraction `tau` of the way to `source`.");
  nb::class_<Critics>(module, "Critics", nb::dynamic_attr(), "An ensemble of Q-functions.")
      .def("__call__", &Critics::operator(), "obs"_a, "action"_a, "Each critic's Q-values.")
      .def("first", &Critics::first, "obs"_a, "action"_a, "The first critic's Q-values.")
      .def("parameters", &Critics::parameters, "The parameters of all.")
      .def(
          "networks",
          [](Held<Critics> self) {
            nb::list all;
            for (const Network& network : self.p->networks()) all.append(network_of(network, self.h));
            return nb::borrow<nb::typed<nb::list, Network>>(all);
          },
          "Each critic.")
      .def("polyak_update", &Critics::polyak_update, "source"_a, "tau"_a, "Network.polyak_update() of each.");
  module.def(
      "forward_all",
      [](const std::vector<Network>& networks, const Tensor& obs, Actions action) {
        return rl::forward_all(networks, obs, action.value_or(Tensor()));
      },
      "networks"_a, "obs"_a, "action"_a = nb::none(),
      "The outputs of each network. An encoder or a core that several share runs once.");
  module.def("minimum_of", rl::minimum_of, "values"_a, "The elementwise minimum.");
  module.def("squared_errors", rl::squared_errors, "values"_a, "target"_a,
             "The sum, over `values`, of the mean squared error from `target`.");
  module.def("standardized", rl::standardized, "advantage"_a,
             "Normalises to mean 0 and standard deviation 1; inside a Shard, over all ranks.");
}

void bind_action_distribution(nb::module_& module) {
  nb::class_<ActionDistribution>(
      module, "ActionDistribution",
      "A Normal for each real number of an action, and a Categorical for each choice.")
      .def(nb::init<Tensor, Tensor, std::vector<int64_t>>(), "outputs"_a, "log_stddev"_a,
           "counts"_a = nb::tuple())
      .def("masked", &ActionDistribution::masked, "mask"_a,
           "The same, without the choices that are 0 in `mask`.")
      .def_prop_ro("outputs", &ActionDistribution::outputs, "The means and the logits.")
      .def_prop_ro("log_stddev", &ActionDistribution::log_stddev, "A value for each real number.")
      .def_prop_ro("mode", &ActionDistribution::mode, "The most likely actions.")
      .def("sample", &ActionDistribution::sample, "rng"_a, "A sample, detached from the gradient.")
      .def("log_prob", &ActionDistribution::log_prob, "action"_a, "The log-probability of each row.")
      .def("entropy", &ActionDistribution::entropy, "The entropy of each row.")
      .def("kl_divergence", &ActionDistribution::kl_divergence, "other"_a, "KL(self || other) of each row.");
}

/// Binds a policy whose constructor takes a network, the actions, `More` and a normaliser.
template <class Kind, class... More, class... Names>
nb::class_<Kind, NetworkPolicy> bind_policy(nb::module_& module, const char* name, const char* doc,
                                            const Names&... names) {
  nb::class_<Kind, NetworkPolicy> type(module, name, doc);
  type.def(
      "__init__",
      [](Held<Kind> self, Held<Network> network, const Space& actions, More... more,
         const Normalizer* normalizer) {
        new (self.p) Kind(*network.p, actions, more..., normalizer != nullptr ? *normalizer : Normalizer());
        owned_by(nb::borrow(self.h), network.h);
      },
      "network"_a, "actions"_a, names..., "normalizer"_a = nb::none());
  return type;
}

void bind_policies(nb::module_& module) {
  using rl::DeterministicPolicy;
  using rl::GreedyPolicy;
  using rl::SquashedGaussianPolicy;
  using rl::StochasticPolicy;
  nb::class_<NetworkPolicy>(module, "NetworkPolicy", nb::dynamic_attr(), "A policy that is one network.")
      .def_prop_ro(
          "body", [](Held<NetworkPolicy> self) { return network_of(self.p->body(), self.h); }, "Its network.")
      .def("parameters", &NetworkPolicy::parameters, "Its parameters.")
      .def("state", &NetworkPolicy::state, "Its parameters and buffers by name. They are not copies.")
      .def("act", &NetworkPolicy::act, "observations"_a, "greedy"_a,
           "Actions in the environment's units, for flat observations that are not normalised.");
  bind_policy<SquashedGaussianPolicy, uint64_t>(
      module, "SquashedGaussianPolicy",
      "SAC's actor. Its network gives the means, and then the log standard deviations.", "seed"_a = 0)
      .def(
          "distribution",
          [](const SquashedGaussianPolicy& self, const Tensor& obs) {
            return squashed_normal_object(self.distribution(obs), zeros({}));
          },
          "obs"_a, nb::sig("def distribution(self, obs: tachy.typing.TensorLike) -> SquashedNormal"),
          "The distribution of actions between -1 and 1.");
  bind_policy<DeterministicPolicy>(module, "DeterministicPolicy",
                                   "The actor of TD3 and DDPG: the tanh of a network.")
      .def("__call__", &DeterministicPolicy::operator(), "obs"_a, "Actions between -1 and 1.");
  bind_policy<GreedyPolicy, uint64_t>(
      module, "GreedyPolicy", "DQN's policy: the allowed action with the highest Q-value.", "seed"_a = 0)
      .def_static(
          "count_actions",
          [](const Space& actions) { return GreedyPolicy::count_actions(actions, "GreedyPolicy"); },
          "actions"_a, "The number of combinations of choices.")
      .def("explore", &GreedyPolicy::explore, "obs"_a, "epsilon"_a, "rng"_a, "Epsilon-greedy actions.")
      .def("best", &GreedyPolicy::best, "outputs"_a, "obs"_a,
           "The best actions that the masks in `obs` allow.")
      .def("select", &GreedyPolicy::select, "outputs"_a, "action"_a,
           "Those of `outputs` that are for `action`.");
  bind_policy<StochasticPolicy, double, uint64_t>(
      module, "StochasticPolicy", "The actor of PPO, for any space.", "log_stddev"_a = 0.0, "seed"_a = 0)
      .def_static("outputs_for", &StochasticPolicy::outputs_for, "actions"_a, "use_sde"_a = false,
                  "The outputs that its network needs.")
      .def(
          "distribution",
          [](const StochasticPolicy& self, const Tensor& obs) { return self.distribution(obs); }, "obs"_a,
          "The distribution of actions, which follows the masks in `obs`.");
  nb::class_<rl::ActionScale>(module, "ActionScale", "Maps actions between -1 and 1 to the bounds of a box.")
      .def(
          "__init__",
          [](rl::ActionScale* self, const Space& actions, Device device) {
            new (self) rl::ActionScale(actions, "ActionScale", device);
          },
          "actions"_a, "device"_a = Device())
      .def("__call__", &rl::ActionScale::operator(), "unit"_a, "The actions in the environment's units.");
}

}  // namespace

void bind_rl_networks(nb::module_& module) {
  bind_space(module);
  bind_makers(module);
  bind_network(module);
  bind_action_distribution(module);
  bind_policies(module);
}

}  // namespace tachy::python
