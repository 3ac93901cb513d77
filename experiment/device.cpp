// Where a run takes place.

#include <cstdlib>

#include <tachy/core/cpu.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/detail/device.h>
#include <tachy/experiment/run.h>

namespace tachy::experiment {
namespace {

/// A step is a hundred kernels or so, for which a GPU should need some hundreds of microseconds however small
/// they are. In that time a few cores do about this much.
constexpr double kFlopsForGpu = 1e8;

/// Why this process cannot have a GPU to itself; empty if it can.
std::string lack_of_gpu() {
  const int gpus = static_cast<int>(cuda_status().devices.size());
  const int ranks = tachy::detail::seat().count;
  // A scheduler may show each rank only its own.
  if (gpus == 0 || rank_count() == 1 || gpus >= ranks ||
      (gpus == 1 && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr))
    return cuda_status().problem;
  return fmt::format("each rank needs a GPU of its own, and a host with {} ranks has {}", ranks, gpus);
}

Device device_of(const std::string& name) {
  if (name == "auto") return {};
  Device device = parse_device(name);
  if (!tachy::detail::is_gpu(device) || cuda_status().devices.empty()) return device;
  if (const std::string lack = lack_of_gpu(); !lack.empty()) tachy::detail::refuse("{}", lack);
  const int own = tachy::detail::seat().index % static_cast<int>(cuda_status().devices.size());
  if (name == "cuda") return {device.kind, own};
  if (rank_count() > 1 && tachy::detail::seat().count > 1 && cuda_status().devices.size() > 1)
    tachy::detail::refuse("ranks cannot share {}; with --device cuda each takes its own", name);
  return device;
}

}  // namespace

bool detail::wants_gpu(const RunOptions& options, double flops_per_step) {
  if (options.device != "auto") return options.device.starts_with("cuda");
  return flops_per_step >= kFlopsForGpu * rank_count() ||
         parse_precision(options.precision) != Precision::fp32;
}

std::string choose_device(RunOptions& options, double flops_per_step) {
  if (options.device != "auto") return "";
  const bool gains = detail::wants_gpu(options, flops_per_step);
  for (const std::string& reason :
       tachy::detail::gather_texts(gains ? lack_of_gpu() : "a step is too small to gain from a GPU")) {
    if (reason.empty()) continue;
    options.device = "cpu";
    return "device: cpu, since " + reason;
  }
  const Device device = device_of("cuda");
  options.device = rank_count() > 1 || tachy::detail::seat().count > 1 ? "cuda" : to_string(device);
  return fmt::format("device: {}, {}{}", to_string(device), cuda_status().devices[device.index],
                     options.deterministic ? "" : "; to repeat to the bit there, add --deterministic");
}

Device prepare(const RunOptions& options) {
  const Precision precision = parse_precision(options.precision);
  if (!options.device.starts_with("cuda:") && !options.device.starts_with("gpu"))
    tachy::detail::index_of_name("device", options.device, {"auto", "cpu", "cuda"});
  const Device device = device_of(options.device);
  tachy::detail::backend_for(device);
  if (precision == Precision::tf32 && !tachy::detail::is_gpu(device))
    tachy::detail::refuse("precision tf32 is not available on the CPU; use fp32 or bf16, or a GPU");
  set_num_threads(static_cast<int>(checked(options).threads));
  set_precision(precision);
  set_deterministic(options.deterministic);
  return device;
}

}  // namespace tachy::experiment
