#include <fmt/core.h>

#include <tachy/core/profile.h>

#include "casters.h"
#include "common.h"
#include "topics.h"

namespace tachy::python {

void bind_profile(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<OpProfile>(module, "OpProfile", "One kernel of a compiled program.")
      .def_ro("description", &OpProfile::description, "The op's line in the listing.")
      .def_ro("flops", &OpProfile::flops,
              "Floating-point operations per call of an op that is bound by arithmetic.")
      .def_ro("seconds", &OpProfile::seconds, "Mean time per call; 0 unless profiling is on.")
      .def_ro("name", &OpProfile::name, "The op's name, such as 'matmul'.")
      .def_ro("algorithm", &OpProfile::algorithm, "The op's algorithm, if it has several.")
      .def_ro("layer", &OpProfile::layer, "A convolution's shape.")
      .def_ro("bytes", &OpProfile::bytes, "The size of its operands.")
      .def_ro("arithmetic_seconds", &OpProfile::arithmetic_seconds,
              "The time of `flops` at the device's peak rate.")
      .def_ro("memory_seconds", &OpProfile::memory_seconds, "The time of `bytes` at the device's bandwidth.")
      .def_ro("sources", &OpProfile::sources, "The names of the recorded ops that the kernel computes.")
      .def_ro("location", &OpProfile::location, "The file and line that called the first of them.")
      .def("__repr__", [](const OpProfile& self) { return fmt::format("<OpProfile {}>", self.description); });
  module.def(
      "profile_table", [](const std::vector<OpProfile>& ops) { return to_string(ops); }, "ops"_a,
      "The kernels as a table, slowest first.");
  module.def("chrome_trace", chrome_trace, "ops"_a, "The kernels as a JSON trace.");
}

}  // namespace tachy::python
