#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <tachy/nn/layers.h>

namespace tachy::rl {

/// What an algorithm needs of a network.
struct NetworkSpec {
  /// The size of an observation and an action together.
  int64_t inputs() const { return observation.numel() + actions; }

  /// Of one observation, as the environment gives it. A discrete one comes as a one-hot vector.
  Shape observation;
  /// The size of an action for a critic of actions; else 0.
  int64_t actions = 0;
  int64_t outputs = 0;
  bool is_one_hot = false;
};

/// An actor or a critic: any module, as a handle. Its `operator()` takes a batch of observations in their own
/// shape and gives [batch, outputs]. A critic of actions takes those as a second argument, or if it has none,
/// joined to the flattened observations.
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

  /// These take flat observations with any leading axes, and check what the module gives.
  Tensor operator()(const Tensor& obs) const;
  Tensor operator()(const Tensor& obs, const Tensor& action) const;

  const NetworkSpec& spec() const { return spec_; }
  const nn::Module& module() const { return *module_; }
  std::vector<Tensor> parameters() const { return module_->parameters(); }
  NamedTensors state() const { return module_->state(); }
  /// For a target network: moves the parameters the share `tau` of the way to those of `source`, and copies
  /// its running statistics.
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

/// Makes a new network on each call, from the generator's numbers and on its device.
using NetworkMaker = std::function<Network(const NetworkSpec& spec, const Rng& rng)>;

/// The maker's network, which then knows its spec. It is tried once in eval mode, and refused unless it takes
/// and gives what the spec says.
Network make_network(const NetworkMaker& maker, const NetworkSpec& spec, const Rng& rng);

/// An nn::Mlp with these hidden layers. `output_gain` multiplies the first weights of its last layer.
NetworkMaker mlp_maker(std::vector<int64_t> widths, nn::Activation activation,
                       nn::Init init = nn::Init::pytorch, double output_gain = 1);

/// Several estimates of the value of an action.
class Critics {
 public:
  explicit Critics(std::vector<Network> networks) : networks_(std::move(networks)) {}

  /// One value for each row, from each.
  std::vector<Tensor> operator()(const Tensor& obs, const Tensor& action) const;
  /// From one alone.
  Tensor first(const Tensor& obs, const Tensor& action) const;
  std::vector<Tensor> parameters() const;
  /// Under "q1.", "q2." and so on.
  NamedTensors state() const;
  void polyak_update(const Critics& source, double tau) const;

 private:
  std::vector<Network> networks_;
};

/// The least of them at each element.
Tensor minimum_of(const std::vector<Tensor>& values);
/// The sum of their mean squared errors.
Tensor squared_errors(const std::vector<Tensor>& values, const Tensor& target);

}  // namespace tachy::rl
