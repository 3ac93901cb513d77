#pragma once

#include <tachy/nn/distributions.h>
#include <tachy/nn/optimizers.h>

#include "common.h"

// Converts the classes of tachy.nn whose Python objects hold more than the C++ ones.
namespace tachy::python {

nn::Optimizer& optimizer_in(nb::handle object);
nb::object optimizer_object(const std::shared_ptr<nn::Optimizer>& optimizer);
/// `like` has the type of the distribution's tensors.
nb::object squashed_normal_object(const nn::SquashedNormal& distribution, const Tensor& like);

}  // namespace tachy::python
