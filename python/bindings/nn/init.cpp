#include "nn.h"

namespace tachy::python {

using namespace nb::literals;

void bind_init(nb::module_& module) {
  module.def(
      "initial_weights", nn::initial_weights, "shape"_a, "init"_a, "rng"_a, "gain"_a = 1.0,
      "Weights of shape [outputs, inputs, kernel sizes...], times `gain`. `init` is 'pytorch', 'glorot',\n"
      "'he' or 'orthogonal'.");
  module.def(
      "initial_bias", nn::initial_bias, "weight_shape"_a, "init"_a, "rng"_a,
      "The initial bias of a layer whose weights have that shape. It is zero unless `init` is 'pytorch'.");
}

}  // namespace tachy::python
