#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>
#include <tachy/rl/policies/backbone.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// The shape of `x` with its last size replaced.
Shape with_last(const Tensor& x, int64_t size) {
  Shape shape = x.shape();
  shape[-1] = size;
  return shape;
}

void polyak_update_module(const nn::Module& target, const nn::Module& source, double tau) {
  nn::polyak_update(target.parameters(), source.parameters(), tau);
  const NamedTensors trained = target.named_parameters();
  const NamedTensors theirs = source.state();
  for (const auto& [name, buffer] : target.state()) {
    if (!trained.contains(name) && is_floating(buffer.dtype())) buffer.assign(theirs.at(name));
  }
}

Tensor q_values(const Tensor& outputs) { return outputs.size(-1) == 1 ? squeeze(outputs, -1) : outputs; }

}  // namespace

Network::Network(std::shared_ptr<const nn::Module> head, Forward forward, bool takes_actions)
    : head_(std::move(head)), module_(head_), forward_(std::move(forward)), takes_actions_(takes_actions) {}

const detail::Backbone& Network::backbone() const {
  if (!backbone_) refuse("a Network must come from make_network() before it is called");
  return *backbone_;
}

Tensor Network::features(const Tensor& obs) const {
  backbone().check(obs);
  const Tensor encoded = backbone_->encode(obs);
  return backbone_->core ? (*backbone_->core)(flatten(encoded, 1), obs).first : encoded;
}

Tensor Network::action_mask(const Tensor& obs) const {
  const int64_t first = backbone().observations.size();
  return backbone_->mask_size == 0 ? Tensor() : slice(obs, -1, first, first + backbone_->mask_size);
}

int64_t Network::state_size() const { return backbone().core ? backbone_->core->state_size() : 0; }

Tensor Network::next_state(const Tensor& obs) const {
  if (state_size() == 0) refuse("next_state: the network is not recurrent");
  backbone_->check(obs);
  const Tensor state = (*backbone_->core)(flatten(backbone_->encode(obs), 1), obs).second;
  return obs.rank() == 3 ? state : reshape(state, with_last(obs, state_size()));
}

Tensor Network::outputs(const Tensor& features, const Tensor& obs, const Tensor& action) const {
  if (takes_actions_ && !action.defined())
    refuse("this network must take observations alone, and its operator() takes two tensors");
  Tensor input = features;
  const Tensor rows = action.defined() ? reshape(action, {features.size(0), spec_.actions}) : Tensor();
  if (action.defined() && !takes_actions_) input = concatenate({flatten(input, 1), rows}, 1);
  if (dynamic_cast<const nn::Mlp*>(head_.get()) != nullptr) input = flatten(input, 1);
  const Tensor result = forward_(input, rows);
  if (const Shape wanted{features.size(0), spec_.outputs}; result.shape() != wanted)
    refuse("a network gave shape {}, and the algorithm needs {}: a row of spec.outputs for each observation",
           to_string(result.shape()), to_string(wanted));
  return reshape(result.to(DType::float32), with_last(obs, spec_.outputs));
}

Tensor Network::operator()(const Tensor& obs) const { return outputs(features(obs), obs, {}); }

Tensor Network::operator()(const Tensor& obs, const Tensor& action) const {
  return outputs(features(obs), obs, action);
}

std::vector<Tensor> forward_all(const std::vector<Network>& networks, const Tensor& obs,
                                const Tensor& action) {
  // The results of each encoder and core so far.
  std::map<const void*, Tensor> results;
  const auto once = [&](const void* part, const auto& run) {
    if (!results.contains(part)) results[part] = run();
    return results[part];
  };
  std::vector<Tensor> all;
  for (const Network& network : networks) {
    const detail::Backbone& backbone = network.backbone();
    backbone.check(obs);
    const auto encode = [&] { return backbone.encode(obs); };
    Tensor x = backbone.encoder ? once(&backbone.encoder->module(), encode) : encode();
    if (backbone.core)
      x = once(backbone.core.get(), [&] { return (*backbone.core)(flatten(x, 1), obs).first; });
    all.push_back(network.outputs(x, obs, action));
  }
  return all;
}

void Network::polyak_update(const Network& source, double tau) const {
  const detail::Backbone& own = backbone();
  const detail::Backbone& theirs = source.backbone();
  if (own.encoder && own.owns_encoder)
    polyak_update_module(own.encoder->module(), theirs.encoder.value().module(), tau);
  if (own.core && own.owns_core) polyak_update_module(own.core->module(), theirs.core->module(), tau);
  polyak_update_module(*head_, *source.head_, tau);
}

Network make_network(const NetworkMaker& maker, const NetworkSpec& spec, const Rng& rng) {
  return make_network(maker, spec, rng, detail::Backbone::for_spec(spec));
}

Network make_network(const NetworkMaker& maker, NetworkSpec spec, const Rng& rng,
                     const detail::Backbone& backbone) {
  spec.observation = backbone.output_shape();
  spec.is_one_hot = backbone.observations.is_discrete() && !backbone.encoder && !backbone.core;
  Network network = maker(spec, rng);
  network.spec_ = spec;
  network.maker_ = maker;
  network.backbone_ = std::make_shared<detail::Backbone>(backbone);
  if (backbone.encoder || backbone.core) {
    const auto whole = std::make_shared<nn::Module>();
    if (backbone.encoder && backbone.owns_encoder)
      whole->add_member({.name = "encoder", .child = &backbone.encoder->module()});
    if (backbone.core && backbone.owns_core)
      whole->add_member({.name = "core", .child = &backbone.core->module()});
    whole->add_member({.name = "head", .child = network.head_.get()});
    network.module_ = whole;
  }

  const NoGrad no_history;
  const nn::InMode mode(network.head(), false);
  const auto two_rows = [&](Shape shape) {
    shape.insert(0, 2);
    return zeros(shape, DType::float32, rng.state().device());
  };
  const Tensor input = two_rows(spec.observation);
  try {
    network.outputs(input, two_rows({1}), spec.actions > 0 ? two_rows({spec.actions}) : Tensor());
  } catch (const InputError& error) {
    refuse("a network fails on observations of shape {}{}: {}", to_string(input.shape()),
           spec.actions > 0 ? fmt::format(" and actions of shape [2, {}]", spec.actions) : "", error.what());
  }
  return network;
}

std::vector<Tensor> Critics::operator()(const Tensor& obs, const Tensor& action) const {
  std::vector<Tensor> values = forward_all(networks_, obs, action);
  for (Tensor& value : values) value = q_values(value);
  return values;
}

Tensor Critics::first(const Tensor& obs, const Tensor& action) const {
  return q_values(networks_.at(0)(obs, action));
}

std::vector<Tensor> Critics::parameters() const {
  std::vector<Tensor> all;
  for (const Network& network : networks_) std::ranges::copy(network.parameters(), std::back_inserter(all));
  return all;
}

void Critics::polyak_update(const Critics& source, double tau) const {
  for (size_t i = 0; i < networks_.size(); ++i) networks_[i].polyak_update(source.networks_.at(i), tau);
}

Tensor minimum_of(const std::vector<Tensor>& values) {
  Tensor least = values.at(0);
  for (size_t i = 1; i < values.size(); ++i) least = minimum(least, values[i]);
  return least;
}

Tensor squared_errors(const std::vector<Tensor>& values, const Tensor& target) {
  Tensor total = nn::mse_loss(values.at(0), target);
  for (size_t i = 1; i < values.size(); ++i) total += nn::mse_loss(values[i], target);
  return total;
}

}  // namespace tachy::rl
