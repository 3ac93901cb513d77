#include "nn.h"

namespace tachy::python {

void bind_nn(nb::module_& module) {
  bind_module(module);
  bind_init(module);
  bind_layers(module);
  bind_image_layers(module);
  bind_conv_layers(module);
  bind_sequence_layers(module);
  bind_losses(module);
  bind_distributions(module);
  bind_schedules(module);
  bind_optimizers(module);
}

}  // namespace tachy::python
