#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tachy/core/rng.h>
#include <tachy/nn/module.h>

// Layers for tokens and sequences, with PyTorch's tensor names, layouts and initialisation.
namespace tachy::nn {

/// A table of `count` learnable vectors, drawn from the standard normal distribution.
class Embedding : public Module {
 public:
  Embedding(int64_t count, int64_t size, const Rng& rng);

  /// The vector of each index, along a new last axis. Indices are int64 or uint8.
  Tensor operator()(const Tensor& index) const;
  /// The weight, of shape [count, size].
  const Tensor& weight() const { return weight_; }

 private:
  Tensor weight_;
};

struct RecurrentOptions {
  /// Each layer after the first reads the outputs of the one before.
  int64_t layers = 1;
  /// Adds to each layer a second one that reads the sequence backward, and concatenates their outputs.
  bool bidirectional = false;
};

/// The base of Lstm and Gru. They take [length, batch, inputs], and give outputs of [length, batch,
/// directions * hidden] and the state after the last step.
///
/// A state is [layers * directions, batch, hidden], and zeros if none is given. With one layer and one
/// direction it may also be [batch, hidden], and is then returned in that shape.
///
/// `starts` marks the first steps of episodes: [length, batch], as bools or as 0 and 1. The state that enters
/// such a step is zero, so no gradient flows back across it. A bidirectional layer refuses it.
class Recurrent : public Module {
 public:
  /// The first layer's input weight, "weight_ih_l0", of shape [gates * hidden, inputs].
  const Tensor& weight_ih() const { return weights_.at(0).weight_ih; }

 protected:
  /// The parameters of one direction of one layer.
  struct Weights {
    Tensor weight_ih, weight_hh, bias_ih, bias_hh;
  };
  using Tensors = std::vector<Tensor>;
  /// Runs one direction of one layer. For each tensor of the state, it gives the values after every step.
  using Scan = Tensors (*)(const Tensor& x, const Weights& weights, const Tensors& state,
                           const Tensor& starts);

  Recurrent(std::string_view name, int64_t gates, int64_t inputs, int64_t hidden, const Rng& rng,
            const RecurrentOptions& options);

  /// The outputs, then each tensor of the last state. Either all or none of `state` are defined.
  Tensors run(const Tensor& x, Tensors state, const Tensor& starts, Scan scan) const;

 private:
  std::string name_;
  std::vector<Weights> weights_;
  int64_t directions_;
};

/// A long short-term memory, like PyTorch's LSTM.
class Lstm : public Recurrent {
 public:
  /// The hidden state and the cell state.
  using State = std::pair<Tensor, Tensor>;

  Lstm(int64_t inputs, int64_t hidden, const Rng& rng, const RecurrentOptions& options = {});

  std::pair<Tensor, State> operator()(const Tensor& x, const State& state = {},
                                      const Tensor& starts = {}) const;
};

/// A gated recurrent unit, like PyTorch's GRU.
class Gru : public Recurrent {
 public:
  Gru(int64_t inputs, int64_t hidden, const Rng& rng, const RecurrentOptions& options = {});

  std::pair<Tensor, Tensor> operator()(const Tensor& x, const Tensor& state = {},
                                       const Tensor& starts = {}) const;
};

}  // namespace tachy::nn
