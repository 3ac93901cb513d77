// Where a run takes place.

#include <tachy/core/cpu.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/run.h>

namespace tachy::experiment {
namespace {

/// A step is a hundred kernels or so, for which a GPU should need some hundreds of microseconds however small
/// they are. In that time a few cores do about this much.
constexpr double kFlopsForGpu = 1e8;

}  // namespace

std::string choose_device(RunOptions& options, double flops_per_step) {
  if (options.device != "auto") return "";
  const bool is_small =
      flops_per_step < kFlopsForGpu && parse_precision(options.precision) == Precision::fp32;
  if (is_small || cuda_status().devices.empty()) {
    options.device = "cpu";
    return "device: cpu, since " +
           (is_small ? "a step is too small to gain from a GPU" : cuda_status().problem);
  }
  options.device = "cuda:0";
  return "device: cuda:0, " + cuda_status().devices.front() +
         (options.deterministic ? "" : "; to repeat to the bit there, add --deterministic");
}

Device prepare(const RunOptions& options) {
  const Precision precision = parse_precision(options.precision);
  if (!options.device.starts_with("cuda:") && !options.device.starts_with("gpu"))
    tachy::detail::index_of_name("device", options.device, {"auto", "cpu", "cuda"});
  const Device device = options.device == "auto" ? Device() : parse_device(options.device);
  tachy::detail::backend_for(device);
  if (precision != Precision::fp32 && !tachy::detail::is_gpu(device))
    tachy::detail::refuse("precision {} is not available on the CPU; use fp32, or a GPU", options.precision);
  set_num_threads(static_cast<int>(checked(options).threads));
  set_precision(precision);
  set_deterministic(options.deterministic);
  return device;
}

}  // namespace tachy::experiment
