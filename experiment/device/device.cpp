// Chooses and checks a run's device.

#include <cstdlib>

#include <tachy/core/cpu.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/device/device.h>
#include <tachy/experiment/device/self_test.h>
#include <tachy/experiment/run.h>

namespace tachy::experiment {

using namespace tachy::detail;

namespace {

/// The FLOPs per step from which auto chooses a GPU. A step's hundred or so kernels take a GPU some hundreds
/// of microseconds however small they are, and a few CPU cores do this much work in that time.
constexpr double kFlopsForGpu = 1e8;
/// auto skips a GPU with less free memory: cuBLAS and cuDNN alone take hundreds of megabytes.
constexpr size_t kMinFreeBytes = 500'000'000;

/// Why this process cannot have a GPU to itself; empty if it can.
std::string lack_of_gpu() {
  const int gpus = static_cast<int>(cuda_status().devices.size());
  const int ranks = local_rank().count;
  // A scheduler may show each rank only its own GPU.
  if (gpus == 0 || rank_count() == 1 || gpus >= ranks ||
      (gpus == 1 && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr))
    return cuda_status().problem;
  return fmt::format("each rank needs a GPU of its own, and a host with {} ranks has {}", ranks, gpus);
}

Device device_of(const std::string& name) {
  if (name == "auto") return {};
  Device device = parse_device(name);
  if (!is_gpu(device) || cuda_status().devices.empty()) return device;
  if (const std::string lack = lack_of_gpu(); !lack.empty()) refuse("{}", lack);
  const int own = local_rank().index % static_cast<int>(cuda_status().devices.size());
  if (name == "cuda") return {device.kind, own};
  if (rank_count() > 1 && local_rank().count > 1 && cuda_status().devices.size() > 1)
    refuse("ranks cannot share {}; with {} each takes its own GPU", name, option_name("device", "cuda"));
  return device;
}

/// Whether this process may choose any GPU. Ranks and a sweep's parallel runs each have one assigned.
bool is_alone() { return rank_count() == 1 && local_rank().count == 1; }

/// The first non-empty string among those of all ranks, on all ranks.
std::string first_among_ranks(const std::string& own) {
  for (std::string& text : all_gather_texts(own)) {
    if (!text.empty()) return std::move(text);
  }
  return "";
}

void require_precision(Device gpu, Precision precision) {
  const GpuInfo& info = gpu_info(gpu);
  if (precision == Precision::bf16 && !info.has_bfloat16())
    refuse("bf16 needs sm_80 or later, and {} is sm_{}", to_string(gpu), info.capability);
}

struct GpuChoice {
  Device device;
  /// Why the GPU cannot be used; empty if it can.
  std::string problem;
  size_t free_bytes = 0;
};

GpuChoice examine_gpu(Device gpu, Precision precision) {
  try {
    require_precision(gpu, precision);
    const size_t free = available_memory(gpu);
    if (free >= kMinFreeBytes) return {gpu, detail::self_test_failure(gpu, precision), free};
    return {gpu, fmt::format("{} has only {} of memory free", to_string(gpu),
                             readable_bytes(static_cast<double>(free)))};
  } catch (const Error& error) {
    return {gpu, error.what()};
  }
}

/// The first usable GPU with half its memory free, else the usable one with the most, else the first.
GpuChoice choose_gpu(Precision precision) {
  const auto is_idle = [](const GpuChoice& gpu) {
    return gpu.problem.empty() && gpu.free_bytes >= gpu_info(gpu.device).total_bytes / 2;
  };
  GpuChoice best = examine_gpu(device_of("cuda"), precision);
  for (int index = 1; is_alone() && !is_idle(best) && index < std::ssize(cuda_status().devices); ++index) {
    GpuChoice next = examine_gpu({Device::Kind::cuda, index}, precision);
    if (is_idle(next) ||
        (next.problem.empty() && (!best.problem.empty() || next.free_bytes > best.free_bytes)))
      best = std::move(next);
  }
  return best;
}

/// Why the ranks' GPUs cannot all-reduce; empty if they can. Not cached, as it depends on the network.
std::string collective_problem(Device gpu) {
  std::string problem;
  try {
    const Tensor values = arange(100, DType::float32);
    const Tensor total = sum_over_ranks((values + this_rank()).to(gpu)).to(Device());
    if (any(total != (values + (rank_count() - 1) / 2.0) * rank_count()).item<bool>())
      problem = "NCCL's all-reduce gives a wrong sum";
  } catch (const Error& error) {
    problem = error.what();
  }
  return first_among_ranks(problem);
}

/// A stored run names the GPU that auto chose, perhaps on another machine, so a named GPU is tested too.
void require_self_test(Device gpu, Precision precision) {
  require_precision(gpu, precision);
  const char* mode = std::getenv("TACHY_CUDA_SELF_TEST");
  if (mode != nullptr && *mode != 0 && index_of_name("TACHY_CUDA_SELF_TEST mode", mode, {"on", "off"}) == 1)
    return;
  if (const std::string failure = detail::self_test_failure(gpu, precision); !failure.empty())
    refuse("{}. Use the device cpu, or set TACHY_CUDA_SELF_TEST=off to use this GPU anyway", failure);
}

}  // namespace

bool detail::wants_gpu(const RunOptions& options, double flops_per_step) {
  if (options.device != "auto") return options.device.starts_with("cuda");
  return flops_per_step >= kFlopsForGpu * rank_count() ||
         parse_precision(options.precision) != Precision::fp32;
}

std::string choose_device(RunOptions& options, double flops_per_step) {
  if (options.device != "auto") return "";
  const Precision precision = parse_precision(options.precision);
  const bool gains = detail::wants_gpu(options, flops_per_step);
  std::string reason = first_among_ranks(gains ? lack_of_gpu() : "a step is too small to gain from a GPU");
  const bool has_gpu = reason.empty();
  GpuChoice choice;
  if (has_gpu) {
    choice = choose_gpu(precision);
    reason = first_among_ranks(choice.problem);
    if (reason.empty() && rank_count() > 1) reason = collective_problem(choice.device);
  }
  if (!reason.empty()) {
    if (precision == Precision::tf32)
      refuse("precision tf32 is not available on the CPU, and {}; use fp32 or bf16", reason);
    // Warn about an unused GPU, since the caller may not print the returned line.
    if (has_gpu || (gains && is_cuda_broken())) warn_once("running on the CPU, since " + reason);
    options.device = "cpu";
    return "device: cpu, since " + reason;
  }
  options.device = is_alone() ? to_string(choice.device) : "cuda";
  return fmt::format(
      "device: {}, {}{}", to_string(choice.device), cuda_status().devices[choice.device.index],
      options.deterministic ? "" : "; for reproducible results, add " + option_name("deterministic", "true"));
}

Device prepare(const RunOptions& options) {
  const Precision precision = parse_precision(options.precision);
  if (!options.device.starts_with("cuda:") && !options.device.starts_with("gpu"))
    index_of_name("device", options.device, {"auto", "cpu", "cuda"});
  const Device device = device_of(options.device);
  backend_for(device);
  if (precision == Precision::tf32 && !is_gpu(device))
    refuse("precision tf32 is not available on the CPU; use fp32 or bf16, or a GPU");
  if (is_gpu(device)) require_self_test(device, precision);
  set_num_threads(static_cast<int>(checked(options).threads));
  set_precision(precision);
  set_deterministic(options.deterministic);
  return device;
}

}  // namespace tachy::experiment
