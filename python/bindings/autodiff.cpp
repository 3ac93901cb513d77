// The parts of tachy/_autodiff.py that need the engine.

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/tensor_impl.h>

#include "casters.h"

namespace tachy::python {

void bind_autodiff(nb::module_& module) {
  using namespace nb::literals;
  using Tensors = const std::vector<Tensor>&;
  module.def(
      "flat_grad", [](const Tensor& output, Tensors wrt) { return grad(output, wrt); }, "output"_a, "wrt"_a);
  module.def("flat_vjp", vjp, "outputs"_a, "weights"_a, "wrt"_a);
  module.def(
      "exchange_history_enabled", [](bool on) { return std::exchange(detail::history_enabled(), on); },
      "on"_a);
}

}  // namespace tachy::python
