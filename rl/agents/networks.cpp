// How an agent makes and registers its networks and optimisers.

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/rl/agent.h>
#include <tachy/rl/policies/backbone.h>
#include <tachy/rl/policies/mlp_head.h>

namespace tachy::rl {

using detail::Backbone;
using tachy::detail::refuse;

NetworkSpec Agent::spec_for(int64_t outputs, int64_t actions) const {
  return {Backbone(observation_space_).output_shape(), actions, outputs, observation_space_.is_discrete()};
}

MlpOptions Agent::critic_mlp() const {
  MlpOptions options = actor_mlp();
  options.net_arch = setup_.critic_net_arch.value_or(options.net_arch);
  options.use_sde = false;
  return options;
}

Backbone Agent::new_backbone(const NetworkSpec& spec, const Network* lender) const {
  // A network with another input than observations, such as a model of their features.
  if (spec.observation != spec_for(1).observation) return Backbone::for_spec(spec);
  Backbone backbone(observation_space_, mask_size_);
  if (lender != nullptr) {
    backbone = lender->backbone().borrowed(setup_.shares_core);
  } else {
    backbone.add_encoder(setup_.backbone, setup_.make_encoder, rng_);
  }
  int64_t earlier_state = 0;
  for (const Network& network : recurrent_networks_) earlier_state += network.state_size();
  if (!backbone.core) backbone.add_core(earlier_state, rng_);
  return backbone;
}

Network Agent::add_network(const std::string& name, Role role, const NetworkMaker& maker,
                           const NetworkSpec& spec, const Backbone& backbone) {
  Network network = make_network(maker, spec, rng_, backbone);
  network.module().synchronize_batch_norm();
  copy_from_first_rank(network.state());
  add_tensors(name + ".", role, network.state());
  networks_.push_back(network);
  // A target network reads the state of its source.
  const auto has_same_state = [&](const Network& other) {
    return other.backbone().row_size() == backbone.row_size();
  };
  if (backbone.core && std::ranges::none_of(recurrent_networks_, has_same_state)) {
    recurrent_networks_.push_back(network);
    widen_experience();
  }
  return network;
}

Network Agent::new_actor(const NetworkMaker& maker, const NetworkSpec& spec, double output_gain) {
  if (!recurrent_networks_.empty())
    refuse("a recurrent algorithm must make its actor before its other networks");
  MlpOptions mlp = actor_mlp();
  mlp.output_gain = output_gain;
  Network actor =
      add_network("actor", Role::weights, maker ? maker : mlp_maker(mlp), spec, new_backbone(spec, nullptr));
  actor_network_ = actor;
  if (!mlp.use_sde) return actor;
  if (!detail::uses_sde(actor))
    refuse("use_sde needs the actor's hidden layers, so its head cannot be one of your own");
  Shape shape = static_cast<const detail::MlpHead&>(actor.head()).sde_shape();
  shape.insert(0, n_envs());
  sde_matrices_ = add_tensor("sde_noise", Role::loop, zeros(shape, DType::float32, device()));
  resample_noise(0);
  return actor;
}

Network Agent::new_network(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec) {
  const bool shares = actor_network_ && setup_.shares_encoder;
  Backbone backbone = new_backbone(spec, shares ? &*actor_network_ : nullptr);
  // An actor's loss has a Q-value in it, which the encoder must raise by the action and not by the features.
  backbone.trains_encoder = !shares || spec.actions == 0;
  return add_network(name, Role::auxiliary, maker ? maker : mlp_maker(critic_mlp()), spec, backbone);
}

Network Agent::add_target(const std::string& name, const NetworkMaker& maker, const Network& source,
                          const Network* lender) {
  const Backbone& theirs = source.backbone();
  Backbone backbone = lender != nullptr ? lender->backbone().borrowed(false)
                                        : Backbone(theirs.observations, theirs.mask_size);
  if (lender == nullptr && (theirs.encoder || theirs.core))
    backbone.add_encoder(setup_.backbone, setup_.make_encoder, rng_);
  if (theirs.core) backbone.add_core(theirs.row_size() - source.state_size() - row_size() - 1, rng_);
  Network target =
      add_network(name, Role::auxiliary, maker ? maker : source.maker(), source.spec(), backbone);
  networks_.pop_back();
  if (target.parameters().empty() || &target.head() == &source.head() ||
      (theirs.encoder && &theirs.encoder->module() == &backbone.encoder->module()))
    refuse("a network's maker must give a new module with parameters on each call");
  target.polyak_update(source, 1);
  target.module().eval();
  return target;
}

Network Agent::new_target(const std::string& name, const NetworkMaker& maker, const Network& source) {
  return add_target(name, maker, source, nullptr);
}

Critics Agent::new_critics(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec,
                           int64_t count) {
  std::vector<Network> critics{new_network(name + ".q1", maker, spec)};
  const Network first = critics.front();
  // The size of a custom network is known only now. Each critic has a target, gradients and two moments.
  require_memory(sizeof(float) * (5 * static_cast<double>(count) - 1) *
                     static_cast<double>(first.head().parameter_count()),
                 fmt::format("{} such critics with their targets and optimiser", count), device());
  while (std::ssize(critics) < count) {
    critics.push_back(add_network(fmt::format("{}.q{}", name, critics.size() + 1), Role::auxiliary,
                                  first.maker(), spec, new_backbone(spec, &first)));
  }
  return Critics(critics);
}

Critics Agent::new_targets(const std::string& name, const NetworkMaker& maker, const Critics& source) {
  std::vector<Network> targets;
  for (const Network& critic : source.networks()) {
    const bool shares = !targets.empty() && !critic.backbone().owns_encoder;
    targets.push_back(add_target(fmt::format("{}.q{}", name, targets.size() + 1), maker, critic,
                                 shares ? &targets.front() : nullptr));
  }
  return Critics(targets);
}

nn::Adam Agent::new_adam(const std::string& name, const std::vector<Tensor>& parameters,
                         nn::AdamOptions options) {
  if (setup_.weight_decay == 0 ||
      std::ranges::none_of(parameters, [](const Tensor& x) { return x.rank() > 1; }))
    return add_optimizer(name, nn::Adam(parameters, options));
  return add_optimizer(name, nn::AdamW(parameters, {options.learning_rate, options.beta1, options.beta2,
                                                    options.epsilon, setup_.weight_decay}));
}

std::vector<std::unique_ptr<nn::InMode>> Agent::eval_mode() const {
  std::vector<std::unique_ptr<nn::InMode>> modes;
  modes.reserve(networks_.size() + 1);
  for (const Network& network : networks_)
    modes.push_back(std::make_unique<nn::InMode>(network.module(), false));
  // The destructors may run in any order, so no module is entered twice.
  const auto* own = dynamic_cast<const NetworkPolicy*>(&policy());
  if (own != nullptr && own->body().module().training())
    modes.push_back(std::make_unique<nn::InMode>(own->body().module(), false));
  return modes;
}

void Agent::resample_noise(int64_t step) {
  if (!sde_matrices_.defined()) return;
  const int64_t period = setup_.sde_sample_freq;
  if (period > 0 ? steps() / n_envs() % period == 0 : step == 0)
    sde_matrices_.assign(rng_.normal(sde_matrices_.shape()));
}

Tensor Agent::exploration_noise(const Tensor& obs) const {
  Shape shape = obs.shape();
  shape[-1] = action_space_.size();
  if (!sde_matrices_.defined()) return rng_.normal(shape);
  const Tensor features = actor_network_->features(obs);
  const int64_t first = tachy::detail::current_shard().first;
  const auto& head = static_cast<const detail::MlpHead&>(actor_network_->head());
  return reshape(head.sde_noise(features, slice(sde_matrices_, 0, first, first + features.size(0))), shape);
}

}  // namespace tachy::rl
