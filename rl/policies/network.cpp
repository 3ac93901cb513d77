#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>
#include <tachy/rl/network.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// The shape of `x` with its last size replaced.
Shape with_last(const Tensor& x, int64_t size) {
  Shape shape = x.shape();
  shape[-1] = size;
  return shape;
}

}  // namespace

Tensor Network::features(const Tensor& obs) const {
  if (spec_.outputs == 0) refuse("a Network must come from make_network() before it is called");
  if (obs.rank() == 0 || obs.size(-1) != (spec_.is_one_hot ? 1 : spec_.observation.numel()))
    refuse("observations of shape {} do not fit a network for {}", to_string(obs.shape()),
           to_string(spec_.observation));
  Shape batch = spec_.observation;
  batch.insert(0, obs.numel() / obs.size(-1));
  return spec_.is_one_hot ? one_hot(flatten(obs).to(DType::int64), batch[1]) : reshape(obs, batch);
}

Tensor Network::checked(const Tensor& result, const Tensor& obs) const {
  if (const Shape wanted{obs.numel() / obs.size(-1), spec_.outputs}; result.shape() != wanted)
    refuse("a network gave shape {}, and the algorithm needs {}: a row of spec.outputs for each observation",
           to_string(result.shape()), to_string(wanted));
  return reshape(result.to(DType::float32), with_last(obs, spec_.outputs));
}

Tensor Network::operator()(const Tensor& obs) const {
  if (!on_one_) refuse("this network must take observations alone, and its operator() takes two tensors");
  const Tensor x = features(obs);
  return checked(on_one_(dynamic_cast<const nn::Mlp*>(module_.get()) != nullptr ? flatten(x, 1) : x), obs);
}

Tensor Network::operator()(const Tensor& obs, const Tensor& action) const {
  const Tensor x = features(obs);
  const Tensor rows = reshape(action, {x.size(0), spec_.actions});
  return checked(on_pair_ ? on_pair_(x, rows) : on_one_(concatenate({flatten(x, 1), rows}, 1)), obs);
}

void Network::polyak_update(const Network& source, double tau) const {
  nn::polyak_update(parameters(), source.parameters(), tau);
  const NamedTensors trained = module_->named_parameters();
  const NamedTensors theirs = source.state();
  for (const auto& [name, buffer] : state()) {
    if (!trained.contains(name) && is_floating(buffer.dtype())) buffer.assign(theirs.at(name));
  }
}

Network make_network(const NetworkMaker& maker, const NetworkSpec& spec, const Rng& rng) {
  Network network = maker(spec, rng);
  network.spec_ = spec;
  const NoGrad no_history;
  const nn::InMode mode(network.module(), false);
  const auto two_rows = [&](int64_t size) { return zeros({2, size}, DType::float32, rng.state().device()); };
  const Tensor obs = two_rows(spec.is_one_hot ? 1 : spec.observation.numel());
  try {
    spec.actions > 0 ? network(obs, two_rows(spec.actions)) : network(obs);
  } catch (const InputError& error) {
    refuse("a network fails on observations of shape {}{}: {}", to_string(network.features(obs).shape()),
           spec.actions > 0 ? fmt::format(" and actions of shape [2, {}]", spec.actions) : "", error.what());
  }
  return network;
}

NetworkMaker mlp_maker(std::vector<int64_t> widths, nn::Activation activation, nn::Init init,
                       double output_gain) {
  return [=, widths = std::move(widths)](const NetworkSpec& spec, const Rng& rng) {
    std::vector<int64_t> sizes = widths;
    sizes.insert(sizes.begin(), spec.inputs());
    sizes.push_back(spec.outputs);
    nn::Mlp mlp(sizes, activation, rng, init);
    const Tensor& last = mlp.layers().back().weight();
    last.assign(output_gain * last);
    return mlp;
  };
}

std::vector<Tensor> Critics::operator()(const Tensor& obs, const Tensor& action) const {
  std::vector<Tensor> values;
  values.reserve(networks_.size());
  for (const Network& network : networks_) values.push_back(squeeze(network(obs, action), -1));
  return values;
}

Tensor Critics::first(const Tensor& obs, const Tensor& action) const {
  return squeeze(networks_.at(0)(obs, action), -1);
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
