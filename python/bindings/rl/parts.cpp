// Encoders, heads and policies that are written in Python.

#include "rl/parts.h"

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>

#include "arrays.h"
#include "nn/members.h"
#include "rl/adapter.h"

namespace tachy::python {
namespace {

std::shared_ptr<const nn::Module> shared_module(const Reference& module) {
  return module.share<const nn::Module>(updated_module(module.object()));
}

rl::EncoderMaker encoder_maker(const Reference& parts) {
  return [parts](const rl::Space& observations, const Rng& rng) {
    const nb::gil_scoped_acquire lock;
    const nb::object made = parts.object().attr("new_encoder")(rl::Space(observations), Rng(rng));
    const Reference module = parts.keep(made[0]);
    const auto forward = [module, arrange = parts.keep(made[1])](const rl::Space& /*space*/,
                                                                 const std::vector<Tensor>& leaves) {
      return with_gil(
          [&] { return tensor_from(module(arrange.object()(leaves)), "an encoder's forward()"); });
    };
    return rl::Encoder(shared_module(module), forward);
  };
}

/// A policy that has a Python function choose the actions from its network's outputs.
class ChoosingPolicy final : public rl::NetworkPolicy {
 public:
  ChoosingPolicy(Reference function, const rl::Network& network, const rl::Space& actions, uint64_t seed,
                 const rl::Normalizer& normalizer)
      : NetworkPolicy(rl::detail::kCustomPolicy, network, actions, seed, normalizer),
        function_(std::move(function)) {}

 private:
  Tensor choose(const Tensor& outputs, const Tensor& mask, bool greedy) const override {
    const auto as_matrix = [](const Tensor& x) { return x.defined() ? reshape(x, {-1, x.size(-1)}) : x; };
    const Tensor rows = as_matrix(outputs);
    const Tensor actions = with_gil([&] {
      return tensor_from(function_(rows, as_matrix(mask), greedy, action_space(), rng()), "choose()");
    });
    if (const Shape wanted(rows.size(0), action_space().size()); actions.shape() != wanted)
      detail::refuse("choose() must give actions of shape {}, not {}", to_string(wanted),
                     to_string(actions.shape()));
    Shape shape = outputs.shape();
    shape[-1] = action_space().size();
    return reshape(actions.to(DType::float32), shape);
  }

  Reference function_;
};

}  // namespace

Tensor tensor_from(nb::handle result, std::string_view function) {
  if (const Tensor* tensor = tensor_in(result)) return *tensor;
  detail::refuse("{} must return a tensor, not {}", function, Py_TYPE(result.ptr())->tp_name);
}

nb::object owned_by(nb::object object, nb::handle owner) {
  object.attr("_owner") = owner;
  return object;
}

rl::NetworkMaker network_maker(const Reference& parts, nb::handle maker) {
  if (maker.is_none()) return {};
  if (nb::isinstance<NetworkMakerObject>(maker)) return nb::cast<NetworkMakerObject&>(maker).maker;
  return [parts, make = parts.keep(maker)](const rl::NetworkSpec& spec, const Rng& rng) {
    const nb::gil_scoped_acquire lock;
    const nb::object made = parts.object().attr("new_head")(make.object(), rl::NetworkSpec(spec), Rng(rng));
    const Reference module = parts.keep(made[0]);
    const bool takes_actions = nb::cast<bool>(made[1]);
    const bool flattens = nb::cast<bool>(made[2]);
    const auto forward = [=](const Tensor& input, const Tensor& action) {
      const nb::gil_scoped_acquire held;
      return tensor_from(takes_actions ? module(input, action) : module(flattens ? flatten(input, 1) : input),
                         "a head's forward()");
    };
    return rl::Network(shared_module(module), forward, takes_actions);
  };
}

rl::detail::PolicyMaker policy_maker(const Reference& parts) {
  return [choose = parts.keep(parts.object().attr("makers")["choose"])](
             const rl::Network& body, const rl::Space& actions, uint64_t seed,
             const rl::Normalizer& normalizer) {
    return std::make_unique<ChoosingPolicy>(choose, body, actions, seed, normalizer);
  };
}

rl::detail::OwnParts own_parts(nb::handle parts) {
  rl::detail::OwnParts own;
  const nb::dict makers = parts.attr("makers");
  const bool has_algorithm = !parts.attr("agent").is_none();
  if (makers.empty() && !has_algorithm) return own;
  const Reference kept(References::in(parts.attr("references")), parts);
  own.makers.actor = network_maker(kept, makers.get("actor", nb::none()));
  own.makers.critic = network_maker(kept, makers.get("critic", nb::none()));
  if (makers.contains("encoder")) own.makers.encoder = encoder_maker(kept);
  if (makers.contains("replay")) own.makers.replay = replay_maker(kept);
  if (makers.contains("choose")) own.policy = policy_maker(kept);
  if (has_algorithm) own.algorithm = algorithm_declarer(kept);
  own.on_settings = [kept](const experiment::Settings& settings) {
    const nb::gil_scoped_acquire lock;
    kept.object().attr("settings") = settings;
  };
  own.on_env = [kept](const rl::Env& env) {
    const nb::gil_scoped_acquire lock;
    const nb::object adapter = adapter_of(env);
    if (!adapter.is_none())
      kept.object().attr("observation_space") = adapter.attr("observations").attr("space");
  };
  own.finish = [kept] {
    const nb::gil_scoped_acquire lock;
    kept.set()->always_checks |= !kept.object().attr("observation_space").is_none();
    return nb::cast<experiment::Metadata>(kept.object().attr("finish")());
  };
  return own;
}

void import_named_parts() {
  rl::detail::part_importer() = [](const experiment::Metadata& names, const experiment::Metadata& model) {
    return in_python([&] {
      const nb::object parts = nb::module_::import_("tachy._parts").attr("imported_parts")(names, model);
      rl::detail::OwnParts own = own_parts(parts);
      own.owner = std::shared_ptr<nb::object>(new nb::object(parts), delete_with_gil<nb::object>);
      return own;
    });
  };
}

void bind_rl_parts(nb::module_& module) {
  References::bind(module);
  module.def("is_python_name", [](const std::string& name) { return rl::detail::is_python_name(name); });
  bind_rl_networks(module);
  bind_rl_experience(module);
  bind_rl_algorithm(module);
}

}  // namespace tachy::python
