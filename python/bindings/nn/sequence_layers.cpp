#include <tachy/nn/sequence_layers.h>

#include "bind_layer.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

template <class Layer>
nb::class_<Layer, nn::Module> bind_recurrent(nb::module_& module, const char* name, const char* doc) {
  const nn::RecurrentOptions options;
  return bind_layer(
      module, name, doc,
      +[](int64_t inputs, int64_t hidden, const Rng& rng, int64_t layers, bool bidirectional) {
        return Layer(inputs, hidden, rng, {layers, bidirectional});
      },
      "inputs"_a, "hidden"_a, "rng"_a, nb::kw_only(), "layers"_a = options.layers,
      "bidirectional"_a = options.bidirectional);
}

std::pair<Tensor, nn::Lstm::State> lstm_forward(const nn::Lstm& self, Tensor x,
                                                const std::optional<std::vector<Tensor>>& given,
                                                const std::optional<Tensor>& starts) {
  if (given && given->size() != 2) throw InputError("Lstm: the state must be a pair, (hidden, cell)");
  std::vector<Tensor> state = given.value_or(std::vector<Tensor>());
  Tensor weight = self.weight_ih();
  const Float64Rule rule(x, state, weight);
  return self(x, given ? nn::Lstm::State(state[0], state[1]) : nn::Lstm::State(), starts.value_or(Tensor()));
}

std::pair<Tensor, Tensor> gru_forward(const nn::Gru& self, Tensor x, std::optional<Tensor> state,
                                      const std::optional<Tensor>& starts) {
  Tensor weight = self.weight_ih();
  const Float64Rule rule(x, state, weight);
  return self(x, state.value_or(Tensor()), starts.value_or(Tensor()));
}

}  // namespace

void bind_sequence_layers(nb::module_& module) {
  bind_layer(
      module, "Embedding", "A table of `count` vectors. It gives that of each index, along a new last axis.",
      +[](int64_t count, int64_t size, const Rng& rng) { return nn::Embedding(count, size, rng); }, "count"_a,
      "size"_a, "rng"_a);
  bind_recurrent<nn::Lstm>(module, "Lstm", "A long short-term memory, with the tensors of PyTorch's LSTM.")
      .def("forward", lstm_forward, "x"_a, "state"_a = nb::none(), "starts"_a = nb::none(),
           "Takes [length, batch, inputs], and gives (outputs, (hidden, cell)).\n\n"
           "Each tensor of the state is [layers * directions, batch, hidden], and zeros by default. With one "
           "layer and direction it may be [batch, hidden], and is then returned in that shape.\n\n"
           "Where `starts`, [length, batch], is true, the state that enters the step is zero.");
  bind_recurrent<nn::Gru>(module, "Gru", "A gated recurrent unit, with the tensors of PyTorch's GRU.")
      .def("forward", gru_forward, "x"_a, "state"_a = nb::none(), "starts"_a = nb::none(),
           "Takes [length, batch, inputs], and gives (outputs, state).\n\n"
           "The state is [layers * directions, batch, hidden], and zeros by default. With one layer and "
           "direction it may be [batch, hidden], and is then returned in that shape.\n\n"
           "Where `starts`, [length, batch], is true, the state that enters the step is zero.");
}

}  // namespace tachy::python
