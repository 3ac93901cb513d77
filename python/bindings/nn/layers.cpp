#include "bind_layer.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

/// Python's Mlp owns its layers, so that they can be replaced and copied like any others.
nb::typed<nb::list, nn::Linear> mlp_layers(const std::vector<int64_t>& sizes, nn::Activation activation,
                                           const Rng& rng, nn::Init init) {
  nn::Mlp mlp(sizes, activation, rng, init);
  nb::list layers;
  for (const nn::Linear& layer : mlp.layers()) {
    const nb::object object = nb::cast(std::move(const_cast<nn::Linear&>(layer)));
    const auto& moved = nb::cast<const nn::Linear&>(object);
    publish_tensors(moved, object);
    const nb::dict arguments;
    arguments["inputs"] = moved.weight().size(1);
    arguments["outputs"] = moved.weight().size(0);
    arguments["rng"] = nb::none();
    nb::inst_dict(object)[kLayerArguments] = arguments;
    layers.append(object);
  }
  return nb::borrow<nb::typed<nb::list, nn::Linear>>(layers);
}

}  // namespace

void bind_layers(nb::module_& module) {
  module.def("activate", op(nn::activate), "x"_a, "activation"_a,
             "Applies 'relu', 'tanh', 'elu', 'gelu', 'leaky_relu', 'sigmoid' or 'silu'.");
  const nn::LinearOptions linear;
  bind_layer(
      module, "Linear",
      "x @ weight.T + bias, along the last axis. The weight has the shape [outputs, inputs], and `gain` "
      "multiplies\n"
      "its initial values.",
      +[](int64_t inputs, int64_t outputs, const Rng& rng, bool bias, nn::Init init, double gain) {
        return nn::Linear(inputs, outputs, rng, {bias, init, gain});
      },
      "inputs"_a, "outputs"_a, "rng"_a, nb::kw_only(), "bias"_a = linear.bias, "init"_a = linear.init,
      "gain"_a = linear.gain);
  module.def("mlp_layers", mlp_layers, "sizes"_a, "activation"_a, "rng"_a, "init"_a,
             "The initialised layers of an Mlp.");
  bind_layer(
      module, "LayerNorm", "Normalises the last axis to mean 0 and variance 1, then scales and shifts it.",
      +[](int64_t size, double epsilon) { return nn::LayerNorm(size, epsilon); }, "size"_a,
      "epsilon"_a = 1e-5);
  bind_layer(
      module, "RmsNorm", "Divides the last axis by its root mean square, then scales it.",
      +[](int64_t size, double epsilon) { return nn::RmsNorm(size, epsilon); }, "size"_a, "epsilon"_a = 1e-6);
  bind_layer(
      module, "Dropout",
      "In training mode, zeroes each element with the given probability and scales the rest up to keep the "
      "mean.\n"
      "Its generator is split from `rng`, and is part of its state().",
      +[](double probability, const Rng& rng) { return nn::Dropout(probability, rng); }, "probability"_a,
      "rng"_a);
}

}  // namespace tachy::python
