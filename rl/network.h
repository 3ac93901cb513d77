#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <tachy/nn/layers.h>

namespace tachy::rl {

/// The inputs and outputs that an algorithm needs a network to have.
struct NetworkSpec {
  /// The size of an observation and an action together.
  int64_t inputs() const { return observation.numel() + actions; }

  /// The shape of one observation. A discrete observation arrives as a one-hot vector.
  Shape observation;
  /// The size of an action for a Q-function; else 0.
  int64_t actions = 0;
  int64_t outputs = 0;
  bool is_one_hot = false;
};

/// A handle to any module that serves as an actor or a critic. The module's `operator()` takes a batch of
/// observations in their own shape and returns [batch, outputs]. A Q-function gets the actions as a second
/// argument, or if it has none, concatenated to the flattened observations.
class Network {
 public:
  template <std::derived_from<nn::Module> Own>
  Network(Own module) {
    const auto kept = std::make_shared<Own>(std::move(module));
    module_ = kept;
    if constexpr (std::invocable<const Own&, Tensor, Tensor>) {
      on_pair_ = [kept](const Tensor& obs, const Tensor& action) { return (*kept)(obs, action); };
    } else {
      on_one_ = [kept](const Tensor& x) { return (*kept)(x); };
    }
  }

  /// These take flat observations with any leading axes, and check the shape of the module's result.
  Tensor operator()(const Tensor& obs) const;
  Tensor operator()(const Tensor& obs, const Tensor& action) const;

  const NetworkSpec& spec() const { return spec_; }
  const nn::Module& module() const { return *module_; }
  std::vector<Tensor> parameters() const { return module_->parameters(); }
  NamedTensors state() const { return module_->state(); }
  /// For a target network: moves the parameters the fraction `tau` of the way to those of `source`, and
  /// copies its running statistics.
  void polyak_update(const Network& source, double tau) const;

 private:
  friend Network make_network(const std::function<Network(const NetworkSpec&, const Rng&)>& maker,
                              const NetworkSpec& spec, const Rng& rng);

  Tensor features(const Tensor& obs) const;
  Tensor checked(const Tensor& result, const Tensor& obs) const;

  std::shared_ptr<const nn::Module> module_;
  std::function<Tensor(const Tensor&)> on_one_;
  std::function<Tensor(const Tensor&, const Tensor&)> on_pair_;
  NetworkSpec spec_;
};

/// Makes a new network on each call, initialised from `rng` and on its device.
using NetworkMaker = std::function<Network(const NetworkSpec& spec, const Rng& rng)>;

/// Calls `maker` and attaches the spec to its network. The network is run once in eval mode, and refused
/// unless its inputs and outputs match the spec.
Network make_network(const NetworkMaker& maker, const NetworkSpec& spec, const Rng& rng);

/// An nn::Mlp with these hidden layers. `output_gain` scales the initial weights of its last layer.
NetworkMaker mlp_maker(std::vector<int64_t> widths, nn::Activation activation,
                       nn::Init init = nn::Init::pytorch, double output_gain = 1);

/// An ensemble of Q-functions.
class Critics {
 public:
  explicit Critics(std::vector<Network> networks) : networks_(std::move(networks)) {}

  /// Each critic's Q-values, one for each row.
  std::vector<Tensor> operator()(const Tensor& obs, const Tensor& action) const;
  /// The first critic's Q-values.
  Tensor first(const Tensor& obs, const Tensor& action) const;
  std::vector<Tensor> parameters() const;
  const std::vector<Network>& networks() const { return networks_; }
  void polyak_update(const Critics& source, double tau) const;

 private:
  std::vector<Network> networks_;
};

/// The elementwise minimum.
Tensor minimum_of(const std::vector<Tensor>& values);
/// The sum, over `values`, of the mean squared error from `target`.
Tensor squared_errors(const std::vector<Tensor>& values, const Tensor& target);

}  // namespace tachy::rl
