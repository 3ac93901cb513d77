#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <tachy/experiment/options.h>
#include <tachy/nn/layers.h>
#include <tachy/rl/encoder.h>

namespace tachy::rl {

namespace detail {
struct Backbone;
}  // namespace detail

/// The inputs and outputs that an algorithm needs a network's head to have.
struct NetworkSpec {
  /// The size of an observation and an action together.
  int64_t inputs() const { return observation.numel() + actions; }

  /// The shape of one observation, or of its features after an encoder or a recurrent core. A discrete
  /// observation arrives as a one-hot vector, and a dict flattened.
  Shape observation;
  /// The size of an action for a Q-function; else 0.
  int64_t actions = 0;
  int64_t outputs = 0;
  bool is_one_hot = false;
};

// clang-format off
#define TACHY_BACKBONE_OPTIONS(X) \
  X(std::string, encoder, "mlp", any(), "Name of the encoder") \
  X(int64_t, features_dim, 0, at_least(0), "Features of each conv net; 0 for its default") \
  X(bool, layer_norm, false, any(), "Whether conv nets have layer norm") \
  X(std::string, recurrent, "none", any(), "none, lstm or gru") \
  X(int64_t, lstm_hidden_size, 256, at_least(1), "Width of the recurrent core") \
  X(int64_t, n_lstm_layers, 1, from(1, 100), "Layers of the recurrent core")

#define TACHY_MLP_HEAD_OPTIONS(X) \
  X(std::vector<int64_t>, net_arch, {}, at_least(1), "Widths of the hidden layers") \
  X(nn::Activation, activation, nn::Activation::relu, any(), "Activation function") \
  X(bool, layer_norm, false, any(), "Layer norm before each activation") \
  X(bool, batch_renorm, false, any(), "Batch renormalisation before each dense layer") \
  X(int64_t, value_outputs, 0, at_least(0), "For a duelling network, the outputs of its value stream; else 0") \
  X(bool, use_sde, false, any(), "The second half of the outputs are the log standard deviations of state-dependent noise")
// clang-format on

/// Describes what comes before a network's head.
struct BackboneOptions {
  TACHY_OPTIONS(TACHY_BACKBONE_OPTIONS)
  nn::Init init = nn::Init::pytorch;
};

/// Describes the default head. A model file stores the rows of the list, and the rest matters only in
/// training.
struct MlpOptions {
  TACHY_OPTIONS(TACHY_MLP_HEAD_OPTIONS)
  nn::Init init = nn::Init::pytorch;
  /// Scales the initial weights of the last layer.
  double output_gain = 1;
  /// For use_sde: the noise's initial log standard deviation, and whether its gradient trains the hidden
  /// layers.
  double log_std_init = 0;
  bool sde_learns_features = false;
  /// For batch_renorm: the momentum of the running statistics, and the updates before they are used.
  double renorm_momentum = 0.01;
  int64_t renorm_warmup_steps = 100'000;
};

class Network;

/// Makes a new head on each call, initialised from `rng` and on its device.
using NetworkMaker = std::function<Network(const NetworkSpec& spec, const Rng& rng)>;

/// A handle to an actor or a critic: an optional encoder, an optional recurrent core, and a head.
///
/// The head is any module whose `operator()` takes a batch in the spec's shape and returns [batch, outputs].
/// A Q-function gets the actions as a second argument, or if it has none, concatenated to the flattened
/// input.
///
/// A network takes rows, with any leading axes. A row is a flat observation, then its action mask if the
/// agent uses masks, and then for a recurrent agent an episode-start flag and the state before the step. A
/// recurrent network takes [sequences, length, row] as sequences, and any other shape as single steps.
class Network {
 public:
  /// From a head's input, and for a Q-function its actions, to the outputs.
  using Forward = std::function<Tensor(const Tensor& input, const Tensor& action)>;

  template <std::derived_from<nn::Module> Own>
  Network(Own module) {
    const auto kept = std::make_shared<Own>(std::move(module));
    module_ = head_ = kept;
    takes_actions_ = std::invocable<const Own&, Tensor, Tensor>;
    forward_ = [kept](const Tensor& input, [[maybe_unused]] const Tensor& action) {
      if constexpr (std::invocable<const Own&, Tensor, Tensor>) {
        return (*kept)(input, action);
      } else {
        return (*kept)(input);
      }
    };
  }
  /// For a head whose forward pass is not a C++ member function.
  Network(std::shared_ptr<const nn::Module> head, Forward forward, bool takes_actions);

  /// These check the shape of the head's result.
  Tensor operator()(const Tensor& obs) const;
  Tensor operator()(const Tensor& obs, const Tensor& action) const;
  /// What the head gets, with one batch axis.
  Tensor features(const Tensor& obs) const;
  /// The rows' action masks; undefined if they have none.
  Tensor action_mask(const Tensor& obs) const;
  /// The floats of its recurrent state; 0 without a core.
  int64_t state_size() const;
  /// The recurrent state after each step or sequence.
  Tensor next_state(const Tensor& obs) const;

  const NetworkSpec& spec() const { return spec_; }
  const nn::Module& head() const { return *head_; }
  /// The head; or with an encoder or a core of its own, a module of "encoder", "core" and "head". One that is
  /// shared belongs to the network that had it first.
  const nn::Module& module() const { return *module_; }
  std::vector<Tensor> parameters() const { return module_->parameters(); }
  NamedTensors state() const { return module_->state(); }
  /// For a target network: moves the parameters the fraction `tau` of the way to those of `source`, and
  /// copies its running statistics.
  void polyak_update(const Network& source, double tau) const;

  /// For the library's own use.
  const detail::Backbone& backbone() const;
  const NetworkMaker& maker() const { return maker_; }

 private:
  friend Network make_network(const NetworkMaker& maker, NetworkSpec spec, const Rng& rng,
                              const detail::Backbone& backbone);
  friend std::vector<Tensor> forward_all(const std::vector<Network>& networks, const Tensor& obs,
                                         const Tensor& action);

  Tensor outputs(const Tensor& features, const Tensor& obs, const Tensor& action) const;

  std::shared_ptr<const nn::Module> head_;
  std::shared_ptr<const nn::Module> module_;
  Forward forward_;
  bool takes_actions_ = false;
  NetworkSpec spec_;
  NetworkMaker maker_;
  std::shared_ptr<const detail::Backbone> backbone_;
};

/// Calls `maker` and attaches the spec to its network. The network is run once in eval mode, and refused
/// unless its inputs and outputs match the spec.
Network make_network(const NetworkMaker& maker, const NetworkSpec& spec, const Rng& rng);
/// For the library's own use: the same behind a backbone, which decides `spec.observation`.
Network make_network(const NetworkMaker& maker, NetworkSpec spec, const Rng& rng,
                     const detail::Backbone& backbone);

/// The outputs of each network. An encoder or a core that several share runs once, forward and backward.
std::vector<Tensor> forward_all(const std::vector<Network>& networks, const Tensor& obs,
                                const Tensor& action = {});

/// A multilayer perceptron as the head.
NetworkMaker mlp_maker(const MlpOptions& options);
NetworkMaker mlp_maker(std::vector<int64_t> widths, nn::Activation activation,
                       nn::Init init = nn::Init::pytorch, double output_gain = 1);

/// An ensemble of Q-functions.
class Critics {
 public:
  explicit Critics(std::vector<Network> networks) : networks_(std::move(networks)) {}

  /// Each critic's Q-values: one for each row, or [batch, outputs] if it has several outputs.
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
