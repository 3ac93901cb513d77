// The parts of tachy/_autodiff.py that need the engine.

#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>

#include "float64_rule.h"

namespace tachy::python {
namespace {

/// The gradient against a weakly typed tensor is weakly typed too. It is copied, since it may be another's.
std::vector<Tensor> typed_like(std::vector<Tensor> gradients, std::vector<Tensor> wrt) {
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (detail::impl_of(wrt[i]).is_weakly_typed)
      gradients[i] = Float64Rule(wrt[i]).marked(clone(gradients[i]));
  }
  return gradients;
}

}  // namespace

void bind_autodiff(nb::module_& module) {
  using namespace nb::literals;
  using Tensors = const std::vector<Tensor>&;
  module.def(
      "flat_grad", [](const Tensor& output, Tensors wrt) { return typed_like(grad(output, wrt), wrt); },
      "output"_a, "wrt"_a);
  module.def(
      "flat_vjp",
      [](Tensors outputs, Tensors weights, Tensors wrt) {
        return typed_like(vjp(outputs, weights, wrt), wrt);
      },
      "outputs"_a, "weights"_a, "wrt"_a);
  module.def(
      "exchange_history_enabled", [](bool on) { return std::exchange(detail::history_enabled(), on); },
      "on"_a);
}

}  // namespace tachy::python
