#pragma once

#include <tachy/nn/layers.h>

#include "casters.h"

// Shared by the bindings of tachy.nn.
namespace tachy::python {

template <>
struct Convert<nn::Activation> : ByName<nn::Activation, nn::parse_activation> {};
template <>
struct Convert<nn::Init> : ByName<nn::Init, nn::parse_init> {};

void bind_module(nb::module_& module);
void bind_init(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_image_layers(nb::module_& module);
void bind_conv_layers(nb::module_& module);
void bind_sequence_layers(nb::module_& module);
void bind_losses(nb::module_& module);
void bind_distributions(nb::module_& module);
void bind_schedules(nb::module_& module);
void bind_optimizers(nb::module_& module);

}  // namespace tachy::python
