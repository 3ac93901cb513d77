// Devices, threads and precision.

#include <tachy/core/conv_tuning.h>
#include <tachy/core/cpu.h>
#include <tachy/core/cuda.h>
#include <tachy/core/precision.h>

#include "casters.h"

namespace tachy::python {

template <>
struct Convert<Precision> : ByName<Precision, parse_precision> {};

void bind_settings(nb::module_& m) {
  using namespace nb::literals;
  m.def("synchronize", synchronize, "device"_a, nb::call_guard<EngineCall>(),
        "Waits for all work queued on the device.");
  m.def("available_memory", available_memory, "device"_a = nb::none(),
        "The bytes that can still be allocated on the device.");
  nb::class_<CudaStatus>(m, "CudaStatus", "The GPUs that tachy can use.")
      .def_ro("module", &CudaStatus::module, "The path of the back end; empty if tachy was built without it.")
      .def_ro("devices", &CudaStatus::devices, "The name and memory of each GPU, in the order of \"cuda:N\".")
      .def_ro("versions", &CudaStatus::versions, "The versions of the driver and the libraries.")
      .def_ro("problem", &CudaStatus::problem, "Why there is no GPU, if there is none.");
  m.def("cuda_status", cuda_status, "The GPUs that tachy can use, or why there are none.");

  m.def("available_cpus", available_cpus, "The number of CPUs that this process may use.");
  m.def("num_threads", num_threads, "The most threads that run an op of the calling thread.");
  m.def("set_num_threads", set_num_threads, "count"_a,
        "Sets num_threads(); 0 restores the default. Results do not depend on it.");
  m.def("instruction_sets", instruction_sets,
        "The instruction sets that both this build and this machine have, best first.");
  m.def("instruction_set", instruction_set, "The instruction set in use.");
  m.def(
      "set_instruction_set", [](const std::string& name) { set_instruction_set(name); }, "name"_a,
      "Selects an instruction set for the whole process.");

  m.def("current_precision", current_precision, "This thread's precision for products of float32 tensors.");
  m.def("set_precision", set_precision, "precision"_a,
        "Sets this thread's precision: \"fp32\" (the default), \"tf32\" or \"bf16\".");
  m.def("is_deterministic", is_deterministic,
        "Whether this thread allows only GPU kernels that repeat to the bit.");
  m.def("set_deterministic", set_deterministic, "on"_a,
        "Allows only kernels that repeat to the bit. The CPU's always do.");
  m.def("conv_picks", conv_picks,
        "The convolution algorithms that tuning has selected on this thread, as text.");
  m.def("set_conv_picks", set_conv_picks, "picks"_a,
        "Restores what conv_picks() gave, to repeat a tuned result.");
}

}  // namespace tachy::python
