// Times a convolution's methods, and keeps the picks. cuDNN's own Find would allocate behind the allocator's
// back, and may answer with another math type than it was given.

#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>

#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/convolution.h>
#include <tachy/kernels/cuda/trial.h>

namespace tachy::cuda {
namespace {

/// An FFT can ask for many gigabytes.
constexpr size_t kMostWorkspace = size_t{2} << 30;
/// No later tensor is likely to want the workspace of a trial.
constexpr size_t kLargeBlock = size_t{16} << 20;
/// Lines of KEY=NAME.
constexpr const char* kCacheFile = "conv-picks";

using MethodTest = std::function<bool(const ConvMethod&)>;

std::string key_of(const Gpu& gpu, const OpCall& call, bool channels_last) {
  std::string device = gpu.name();
  std::ranges::replace_if(
      device, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return fmt::format("{}{},cudnn{}:{}{}", detail::kGpuKeyPrefix, device, cudnnGetVersion(),
                     problem_name(call, channels_last), is_deterministic() ? ",deterministic" : "");
}

std::optional<ConvMethod> method_named(Convolution& convolution, std::string_view name) {
  for (const ConvMethod& method : convolution.methods()) {
    if (method.name == name && convolution.workspace_bytes(method)) return method;
  }
  return std::nullopt;
}

std::optional<ConvMethod> from_cache(Convolution& convolution, const std::string& key,
                                     const MethodTest& agrees) {
  std::ifstream file(detail::cache_path(kCacheFile));
  const std::string start = key + '=';
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(start)) continue;
    if (auto method = method_named(convolution, line.substr(start.size())); method && agrees(*method))
      return method;
  }
  return std::nullopt;
}

/// The methods that run, by their seconds. `cause` gets the last failure of one that does not.
std::multimap<double, ConvMethod> timed_methods(Gpu& gpu, Convolution& convolution, const OpCall& call,
                                                std::string& cause) {
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> operands;
  for (const Layout& x : dense_operands_of(call))
    operands.push_back(memory.emplace_back(scratch(gpu, x.extent_bytes(), 0x3C)).get());
  const size_t room = std::min(kMostWorkspace, gpu.allocator().available_bytes() / 2);
  std::multimap<double, ConvMethod> timed;
  for (const ConvMethod& method : convolution.methods()) {
    try {
      const std::optional<size_t> bytes = convolution.workspace_bytes(method);
      if (!bytes || *bytes > room) continue;
      const std::shared_ptr<void> workspace = scratch(gpu, *bytes, 0);
      const KernelPtr kernel =
          make_kernel([&](void* const* x, std::byte* own) { convolution.enqueue(method, x, own, *bytes); });
      const double least = timed.empty() ? std::numeric_limits<double>::infinity() : timed.begin()->first;
      timed.emplace(seconds_of(gpu, {kernel.get(), operands.data(), workspace.get()}, least), method);
    } catch (const Failure& failure) {  // one that passed the query may still refuse to run
      cause = failure.what();
      gpu.synchronize();
    }
    gpu.allocator().trim(kLargeBlock);
  }
  return timed;
}

ConvMethod fastest(Gpu& gpu, Convolution& convolution, const OpCall& call, const MethodTest& agrees) {
  std::string cause = "none fits, or has room for its workspace";
  for (const auto& [seconds, method] : timed_methods(gpu, convolution, call, cause)) {
    if (agrees(method)) return method;
    cause = "each that runs disagrees with the CPU";
  }
  detail::refuse("{}: cuDNN has no algorithm for {} in {}: {}", call.op.name, layer_name(call),
                 to_string(call.outputs[0].dtype), cause);
}

}  // namespace

ConvMethod tuned_method(Gpu& gpu, Convolution& convolution, const OpCall& call, bool channels_last) {
  const MethodTest agrees = [&](const ConvMethod& method) {
    return agrees_with_cpu(gpu, convolution, method, call, channels_last);
  };
  const std::string key = key_of(gpu, call, channels_last);
  detail::SelectedAlgorithms& picks = detail::selected_algorithms();
  if (const auto stored = picks.find(key); stored != picks.end()) {
    const auto method = method_named(convolution, stored->second);
    if (!method) detail::refuse("the stored pick {} does not fit {}", stored->second, key);
    if (agrees(*method)) return *method;
    detail::warn_once(
        fmt::format("the stored pick {} for {} disagrees with the CPU on this GPU, and is replaced",
                    stored->second, problem_name(call, channels_last)));
  }
  std::optional<ConvMethod> method = from_cache(convolution, key, agrees);
  if (!method) {
    const ConvMethod measured = fastest(gpu, convolution, call, agrees);
    detail::append_line(detail::cache_path(kCacheFile), fmt::format("{}={}", key, measured.name));
    // Of runs that measure at the same time, all follow the first to write.
    method = from_cache(convolution, key, agrees).value_or(measured);
    gpu.allocator().trim(kLargeBlock);
  }
  picks[key] = method->name;
  return *method;
}

}  // namespace tachy::cuda
