// The C++ side of an algorithm that is written in Python: its virtual functions call Python's overrides, and
// Python calls its protected functions. tachy/_algorithm_base.py and _loops.py document those.

#include <nanobind/stl/shared_ptr.h>

#include <deque>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>

#include "casters.h"
#include "nn/objects.h"
#include "rl/parts.h"
#include "rl/subclass.h"

namespace tachy::python {

namespace {

using namespace nb::literals;
using detail::refuse;

experiment::Role parse_role(std::string_view name) {
  return static_cast<experiment::Role>(detail::index_of_name(
      "role", name, {"weights", "statistics", "auxiliary", "optimizer", "experience", "loop"}));
}

// These make protected functions public, to take their addresses.
struct AnyLoop : rl::Agent {
  using Agent::actor_mlp, Agent::add_column, Agent::add_hooks, Agent::add_tensor;
  using Agent::add_tensors, Agent::critic_mlp, Agent::device, Agent::exploration_noise, Agent::new_actor;
  using Agent::new_adam, Agent::new_critics, Agent::new_network, Agent::new_target, Agent::new_targets;
  using Agent::note_update, Agent::obs_normalizer, Agent::observations, Agent::optimizer_step,
      Agent::progress;
  using Agent::rng, Agent::scheduled, Agent::spec_for, Agent::step_envs;
};
struct OffPolicyLoop : rl::OffPolicyAgent {
  using OffPolicyAgent::actions_shape, OffPolicyAgent::episode_starts, OffPolicyAgent::every;
  using OffPolicyAgent::has_reached, OffPolicyAgent::td_loss, OffPolicyAgent::weighted_loss;
};
struct RolloutLoop : rl::RolloutAgent {
  using RolloutAgent::minibatches;
};
struct OnPolicyLoop : rl::OnPolicyAgent {
  using OnPolicyAgent::distribution_and_value, OnPolicyAgent::parameters;
};

/// The Python class tachy._core.Algorithm.
struct AlgorithmObject {
  template <class Loop, class Function, class... Arguments>
  decltype(auto) call(Function Loop::*function, Arguments&&... arguments) const {
    return (dynamic_cast<Loop&>(*agent).*function)(std::forward<Arguments>(arguments)...);
  }
  Subclass& subclass() const { return subclass_of(*agent); }
  rl::NetworkMaker maker(nb::handle given) const { return network_maker(parts, given); }
  template <class Part>
  nb::object owned(Part&& part) const {
    return owned_by(nb::cast(std::forward<Part>(part), nb::rv_policy::copy), parts.object());
  }

  std::shared_ptr<rl::Agent> agent;
  Reference parts;
};

/// A function of the agent as a method of an AlgorithmObject.
template <class Loop, class Result, class... Arguments>
auto method(Result (Loop::*function)(Arguments...)) {
  return [function](const AlgorithmObject& self, Arguments... arguments) -> std::decay_t<Result> {
    return self.call(function, arguments...);
  };
}
template <class Loop, class Result, class... Arguments>
auto method(Result (Loop::*function)(Arguments...) const) {
  return [function](const AlgorithmObject& self, Arguments... arguments) -> std::decay_t<Result> {
    return self.call(function, arguments...);
  };
}

template <class Function>
const Function& defined(const Function& function, std::string_view name) {
  if (!function) refuse("the base class has no {}() to call", name);
  return function;
}

Tensor metrics_from(nb::handle result, std::string_view function) {
  if (!PyList_Check(result.ptr()) && !PyTuple_Check(result.ptr()))
    return flatten(tensor_from(result, function)).to(DType::float32);
  const auto each = Convert<std::vector<Tensor>>::from(result);
  return each.empty() ? zeros({0}) : stack(each).to(DType::float32);
}

/// Points the virtual functions at `overrides`, a dict of bound methods by name.
void install_overrides(const AlgorithmObject& self, const nb::dict& overrides) {
  Virtuals& active = self.subclass().active;
  const bool is_off_policy = dynamic_cast<rl::OffPolicyAgent*>(self.agent.get()) != nullptr;
  for (const auto [key, value] : overrides) {
    const std::string name = text_from(key);
    const Reference own = self.parts.keep(value);
    const auto plain = [own](const auto&... arguments) {
      const nb::gil_scoped_acquire lock;
      own(arguments...);
    };
    const auto giving = [own, shown = name + "()"](Tensor (*convert)(nb::handle, std::string_view)) {
      return [=](const auto& argument) { return with_gil([&] { return convert(own(argument), shown); }); };
    };
    if (name == "step") active.step = plain;
    if (name == "after_step") active.after_step = plain;
    if (name == "update") active.update_on_rollout = plain;
    if (name == "update") active.update_on_batch = giving(metrics_from);
    if (name == "improve") active.improve = giving(metrics_from);
    if (name == "value") active.value = giving(tensor_from);
    if (name == "combine") active.combine = giving(tensor_from);
    if (name != "explore") continue;
    active.explore = [own, is_off_policy](const Tensor& obs) {
      const nb::gil_scoped_acquire lock;
      const nb::object result = own(obs);
      if (is_off_policy) return std::pair(tensor_from(result, "explore()").to(DType::float32), Tensor());
      if (!PyTuple_Check(result.ptr()) || nb::len(result) != 2)
        refuse("explore() must return a tuple of the actions and their log-probabilities");
      return std::pair(tensor_from(result[0], "explore()"), tensor_from(result[1], "explore()"));
    };
  }
}

nb::dict members_of_base(const AlgorithmObject& self) {
  nb::dict all;
  for (const auto& [name, member] : self.subclass().members) {
    const auto convert = [&]<class Member>(Member* pointer) {
      if constexpr (std::same_as<Member, const Tensor>) {
        return nb::cast(*pointer);
      } else if constexpr (std::same_as<Member, nn::Optimizer>) {
        return optimizer_object({self.agent, pointer});
      } else if constexpr (std::same_as<Member, const rl::NetworkPolicy>) {
        return owned_by(nb::cast(std::shared_ptr<Member>(self.agent, pointer)), self.parts.object());
      } else {
        return self.owned(*pointer);
      }
    };
    all[name.c_str()] = std::visit(convert, member);
  }
  return all;
}

void set_policy(const AlgorithmObject& self, nb::pointer_and_handle<rl::NetworkPolicy> policy) {
  const NamedTensors stored = policy.p->model().tensors;
  if (self.call(&AnyLoop::obs_normalizer).is_on() && under_prefix("obs_normalizer.", stored).empty())
    refuse("with normalize_obs, the policy must be given self.obs_normalizer as its normalizer");
  // What the policy has besides its network, such as log_std.
  const NamedTensors registered = self.agent->state_of({experiment::Role::weights});
  for (const auto& [name, tensor] : with_prefix("actor.", policy.p->state())) {
    if (!registered.contains(name)) self.call(&AnyLoop::add_tensor, name, experiment::Role::weights, tensor);
  }
  self.subclass().own_policy = self.parts.keep(policy.h).share<const rl::NetworkPolicy>(*policy.p);
}

void add_python_column(const AlgorithmObject& self, const std::string& name, const Shape& shape, DType dtype,
                       nb::handle source) {
  std::function<void(int64_t, std::span<float>)> write;
  if (!source.is_none()) {
    write = [name, own = self.parts.keep(source)](int64_t env, std::span<float> value) {
      const nb::gil_scoped_acquire lock;
      const Tensor given = Convert<Tensor>::from(own(env));
      if (given.numel() != std::ssize(value))
        refuse("the source of the column '{}' gave {} numbers, and not {}", name, given.numel(),
               value.size());
      given.to(DType::float32).copy_to(value);
    };
  }
  self.call(&AnyLoop::add_column, rl::Column{name, shape, dtype}, write);
}

void add_python_hooks(const AlgorithmObject& self, const std::string& prefix, const std::string& role,
                      nb::handle save, nb::handle load) {
  const auto saved = [own = self.parts.keep(save)] {
    return with_gil([&] { return Convert<NamedTensors>::from(own()); });
  };
  const auto loaded = [own = self.parts.keep(load)](const NamedTensors& state) {
    const nb::gil_scoped_acquire lock;
    own(state);
  };
  self.call(&AnyLoop::add_hooks, prefix, parse_role(role), experiment::StateHooks{saved, loaded});
}

/// An option that a class in Python declares. None as its default makes a number that may be "auto".
struct OwnOption {
  std::string name;
  std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::optional<double>> value;
  std::string help;
  experiment::Range range;
  experiment::OptionValue given;
};

OwnOption option_from(nb::handle name, nb::handle option) {
  const nb::object value = option.attr("default");
  OwnOption own{
      text_from(name), std::optional<double>(), text_from(option.attr("help")),
      experiment::Range::from(nb::cast<double>(option.attr("low")), nb::cast<double>(option.attr("high"))),
      "auto"};
  if (value.is_none()) return own;
  own.given = nb::cast<experiment::OptionValue>(value);
  std::visit(
      [&]<class Given>(const Given& /*given*/) {
        own.value.emplace<std::conditional_t<std::same_as<Given, experiment::OptionValue::List>,
                                             std::vector<int64_t>, Given>>();
      },
      own.given.variant);
  return own;
}

}  // namespace

std::function<rl::detail::AgentMaker(experiment::OptionSet&)> algorithm_declarer(const Reference& parts) {
  const nb::object described = parts.object().attr("algorithm");
  const SubclassOptions subclass{text_from(described.attr("base")), text_from(described.attr("title")),
                                 nb::cast<bool>(described.attr("is_discrete"))
                                     ? rl::OffPolicyAgent::Actions::discrete
                                     : rl::OffPolicyAgent::Actions::continuous};
  std::deque<OwnOption> declared;
  for (const auto [name, option] : nb::dict(described.attr("options")))
    declared.push_back(option_from(name, option));
  return [=](experiment::OptionSet& set) {
    rl::detail::AgentMaker maker = declare_subclass(subclass, set);
    const experiment::Settings inherited = set.settings();
    const auto options = std::make_shared<std::deque<OwnOption>>(declared);
    for (OwnOption& option : *options) {
      if (!inherited.contains(option.name))
        std::visit([&](auto& member) { set.add(option.name, member, option.range, option.help); },
                   option.value);
      maker.defaults[option.name] = option.given;
    }
    set.set(maker.defaults);
    maker.make = [parts, options, make = maker.make](rl::EnvSource env, uint64_t seed, Device device,
                                                     const rl::detail::Makers& makers) {
      std::shared_ptr<rl::Agent> agent = make(std::move(env), seed, device, makers);
      const nb::gil_scoped_acquire lock;
      parts.object().attr("set_up")(owned_by(nb::cast(AlgorithmObject{agent, parts}), parts.object()));
      return agent;
    };
    return maker;
  };
}

void bind_rl_algorithm(nb::module_& module) {
  using Self = const AlgorithmObject&;
  using Name = const std::string&;
  using Spec = const rl::NetworkSpec&;
  using NetworkObject = nb::typed<nb::object, rl::Network>;
  using CriticsObject = nb::typed<nb::object, rl::Critics>;
  using Unlocked = nb::call_guard<EngineCall>;
  nb::class_<AlgorithmObject> type(module, "Algorithm", nb::dynamic_attr());

  type.def("install_overrides", install_overrides)
      .def("members", members_of_base)
      .def("set_policy", set_policy)
      .def("inherited", [](Self self) {
        const Virtuals& base = self.subclass().inherited;
        return std::map<std::string, bool>{{"step", base.step != nullptr},
                                           {"after_step", base.after_step != nullptr},
                                           {"update", base.update_on_batch || base.update_on_rollout},
                                           {"explore", base.explore != nullptr},
                                           {"value", base.value != nullptr},
                                           {"improve", base.improve != nullptr},
                                           {"combine", base.combine != nullptr}};
      });

  // The virtual functions of the base class.
  type.def(
          "step", [](Self self) { defined(self.subclass().inherited.step, "step")(); }, Unlocked())
      .def("after_step", [](Self self) { defined(self.subclass().inherited.after_step, "after_step")(); })
      .def("update_on_batch",
           [](Self self, const rl::Transitions& batch) {
             return defined(self.subclass().inherited.update_on_batch, "update")(batch);
           })
      .def(
          "update_on_rollout",
          [](Self self, const rl::Rollout& rollout) {
            defined(self.subclass().inherited.update_on_rollout, "update")(rollout);
          },
          Unlocked())
      .def("explore",
           [](Self self, const Tensor& obs) {
             return defined(self.subclass().inherited.explore, "explore")(obs);
           })
      .def("value", [](Self self,
                       const Tensor& obs) { return defined(self.subclass().inherited.value, "value")(obs); })
      .def("improve",
           [](Self self, const rl::Rollout& batch) {
             return defined(self.subclass().inherited.improve, "improve")(batch);
           })
      .def("combine", [](Self self, const std::vector<Tensor>& values) {
        return defined(self.subclass().inherited.combine, "combine")(values);
      });

  // Making and registering.
  type.def(
          "new_actor",
          [](Self self, nb::handle maker, Spec spec, double output_gain) -> NetworkObject {
            return self.owned(self.call(&AnyLoop::new_actor, self.maker(maker), spec, output_gain));
          },
          "maker"_a.none(), "spec"_a, "output_gain"_a)
      .def(
          "new_network",
          [](Self self, Name name, nb::handle maker, Spec spec) -> NetworkObject {
            return self.owned(self.call(&AnyLoop::new_network, name, self.maker(maker), spec));
          },
          "name"_a, "maker"_a.none(), "spec"_a)
      .def(
          "new_target",
          [](Self self, Name name, nb::handle maker, const rl::Network& source) -> NetworkObject {
            return self.owned(self.call(&AnyLoop::new_target, name, self.maker(maker), source));
          },
          "name"_a, "maker"_a.none(), "source"_a)
      .def(
          "new_critics",
          [](Self self, Name name, nb::handle maker, Spec spec, int64_t count) -> CriticsObject {
            return self.owned(self.call(&AnyLoop::new_critics, name, self.maker(maker), spec, count));
          },
          "name"_a, "maker"_a.none(), "spec"_a, "count"_a)
      .def(
          "new_targets",
          [](Self self, Name name, nb::handle maker, const rl::Critics& source) -> CriticsObject {
            return self.owned(self.call(&AnyLoop::new_targets, name, self.maker(maker), source));
          },
          "name"_a, "maker"_a.none(), "source"_a)
      .def("new_adam",
           [](Self self, Name name, const std::vector<Tensor>& parameters, double rate, double epsilon,
              double beta1, double beta2) {
             nn::Adam (rl::Agent::*make)(Name, const std::vector<Tensor>&, nn::AdamOptions) =
                 &AnyLoop::new_adam;
             return optimizer_object(std::make_shared<nn::Adam>(
                 self.call(make, name, parameters, nn::AdamOptions{rate, beta1, beta2, epsilon})));
           })
      .def("new_policy",
           [](Self self, nb::pointer_and_handle<rl::Network> network, uint64_t seed) {
             const std::shared_ptr<rl::NetworkPolicy> policy = policy_maker(self.parts)(
                 *network.p, self.agent->action_space(), seed, self.call(&AnyLoop::obs_normalizer));
             return nb::typed<nb::object, rl::NetworkPolicy>(owned_by(nb::cast(policy), network.h));
           })
      .def("add_tensors",
           [](Self self, Name prefix, Name role, const NamedTensors& tensors) {
             self.call(&AnyLoop::add_tensors, prefix, parse_role(role), tensors);
           })
      .def("add_hooks", add_python_hooks)
      .def("add_column", add_python_column, "name"_a, "shape"_a, "dtype"_a, "source"_a.none())
      .def("add_metric", [](Self self, Name name) { self.agent->metrics().declare(name); })
      .def("spec_for", method(&AnyLoop::spec_for))
      .def("actor_mlp", method(&AnyLoop::actor_mlp))
      .def("critic_mlp", method(&AnyLoop::critic_mlp));

  // Every loop's.
  type.def("steps", [](Self self) { return self.agent->steps(); })
      .def("updates", [](Self self) { return self.agent->updates(); })
      .def("metrics", [](Self self) { return self.agent->latest_metrics(); })
      .def("record",
           [](Self self, Name name, double value) {
             forbid_in_compile("record() would run only once; return the metric from update()");
             self.agent->metrics().add(name, value);
           })
      .def("observation_space", method(&rl::Agent::observation_space))
      .def("action_space", method(&rl::Agent::action_space))
      .def("outcomes",
           [](Self self) {
             forbid_in_compile("outcomes() would be frozen");
             return std::vector(self.agent->outcomes().begin(), self.agent->outcomes().end());
           })
      .def("rng", method(&AnyLoop::rng))
      .def("device", method(&AnyLoop::device))
      .def("obs_normalizer", method(&AnyLoop::obs_normalizer))
      .def("progress", method(&AnyLoop::progress))
      .def("scheduled", method(&AnyLoop::scheduled))
      .def("exploration_noise", method(&AnyLoop::exploration_noise))
      .def(
          "observations",
          [](Self self) {
            forbid_in_compile("observations() would be frozen; pass them as an argument");
            return self.call(&AnyLoop::observations);
          },
          Unlocked())
      .def("step_envs", method(&AnyLoop::step_envs), Unlocked())
      .def("note_update",
           [](Self self, nb::handle values, size_t first) {
             forbid_in_compile("note_update() would run only once; return the metrics");
             self.call(&AnyLoop::note_update, metrics_from(values, "what gives note_update() its values"),
                       first);
           })
      .def("optimizer_step",
           [](Self self, nb::handle optimizer, const Tensor& loss, double rate, double max_norm) {
             self.call(&AnyLoop::optimizer_step, optimizer_in(optimizer), loss, rate, max_norm);
           });

  // Those of one loop.
  type.def("weighted_loss", method(&OffPolicyLoop::weighted_loss))
      .def("td_loss", method(&OffPolicyLoop::td_loss))
      .def("every", method(&OffPolicyLoop::every))
      .def("has_reached", method(&OffPolicyLoop::has_reached))
      .def("episode_starts", method(&OffPolicyLoop::episode_starts))
      .def("actions_shape", method(&OffPolicyLoop::actions_shape))
      .def("minibatches", method(&RolloutLoop::minibatches))
      .def("parameters", method(&OnPolicyLoop::parameters))
      .def("distribution_and_value", method(&OnPolicyLoop::distribution_and_value));
}

}  // namespace tachy::python
