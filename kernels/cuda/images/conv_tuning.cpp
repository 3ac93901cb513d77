// Times a convolution's methods, and keeps the picks. cuDNN's own Find would allocate behind the allocator's
// back, and may answer with another math type than it was given.

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <tachy/core/detail/conv_picks.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/convolution.h>

namespace tachy::cuda {
namespace {

namespace fs = std::filesystem;

/// An FFT can ask for many gigabytes.
constexpr size_t kMostWorkspace = size_t{2} << 30;
/// No later tensor is likely to want the workspace of a trial.
constexpr size_t kLargeBlock = size_t{16} << 20;

std::string key_of(const Gpu& gpu, const OpCall& call, bool channels_last) {
  std::string device = gpu.name();
  std::ranges::replace_if(
      device, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  const detail::ConvShapes shapes(call);
  const DType dtype = call.outputs[0].dtype;
  const bool is_tf32 = dtype == DType::float32 && current_precision() != Precision::fp32;
  return fmt::format("{}{},cudnn{}:{}:{}x{},{},{}{}", detail::kGpuPickPrefix, device, cudnnGetVersion(),
                     to_string(shapes.pass), shapes.x[0], layer_name(call), channels_last ? "nhwc" : "nchw",
                     is_tf32 ? "tf32" : to_string(dtype), is_deterministic() ? ",deterministic" : "");
}

/// Lines of KEY=NAME. Empty if the user has no place for a cache.
fs::path cache_file() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache != 0) return fs::path(cache) / "tachy" / "conv-picks";
  return home != nullptr && *home != 0 ? fs::path(home) / ".cache" / "tachy" / "conv-picks" : fs::path();
}

std::optional<ConvMethod> method_named(Convolution& convolution, std::string_view name) {
  for (const ConvMethod& method : convolution.methods()) {
    if (method.name == name && convolution.workspace_bytes(method)) return method;
  }
  return std::nullopt;
}

std::optional<ConvMethod> from_cache(Convolution& convolution, const std::string& key) {
  std::ifstream file(cache_file());
  const std::string start = key + '=';
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(start)) continue;
    if (auto method = method_named(convolution, line.substr(start.size()))) return method;
  }
  return std::nullopt;
}

/// A cache that cannot be written costs only time.
void add_to_cache(const std::string& key, const ConvMethod& method) {
  std::error_code ignored;
  fs::create_directories(cache_file().parent_path(), ignored);
  std::ofstream(cache_file(), std::ios::app) << fmt::format("{}={}\n", key, method.name);
}

/// The least of a few runs, or of one if that is far above `to_beat`.
double seconds_of(Gpu& gpu, const detail::Step& step, double to_beat) {
  const std::vector steps(4, step);
  std::vector<double> seconds(steps.size());
  step.kernel->run(step.operands, step.workspace);  // the first run loads its code
  gpu.run_timed(std::span(steps).first(1), seconds);
  if (seconds[0] > 2 * to_beat + 1e-4) return seconds[0];
  seconds[0] = 0;
  gpu.run_timed(steps, seconds);
  return std::ranges::min(seconds);
}

ConvMethod fastest(Gpu& gpu, Convolution& convolution, const OpCall& call) {
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> operands;
  for (const Layout& x : dense_operands_of(call))
    operands.push_back(memory.emplace_back(scratch(gpu, x.extent_bytes(), 0x3C)).get());
  const size_t room = std::min(kMostWorkspace, gpu.allocator().available_bytes() / 2);
  std::optional<ConvMethod> best;
  double least = std::numeric_limits<double>::infinity();
  std::string cause = "none fits, or has room for its workspace";
  for (const ConvMethod& method : convolution.methods()) {
    try {
      const std::optional<size_t> bytes = convolution.workspace_bytes(method);
      if (!bytes || *bytes > room) continue;
      const std::shared_ptr<void> workspace = scratch(gpu, *bytes, 0);
      const KernelPtr kernel =
          make_kernel([&](void* const* x, std::byte* own) { convolution.enqueue(method, x, own, *bytes); });
      if (const double seconds = seconds_of(gpu, {kernel.get(), operands.data(), workspace.get()}, least);
          seconds < least) {
        least = seconds;
        best = method;
      }
    } catch (const Failure& failure) {  // one that passed the query may still refuse to run
      cause = failure.what();
      gpu.synchronize();
    }
    gpu.allocator().trim(kLargeBlock);
  }
  if (!best)
    detail::refuse("{}: cuDNN has no algorithm for {} in {}: {}", call.op.name, layer_name(call),
                   to_string(call.outputs[0].dtype), cause);
  return *best;
}

}  // namespace

ConvMethod tuned_method(Gpu& gpu, Convolution& convolution, const OpCall& call, bool channels_last) {
  const std::string key = key_of(gpu, call, channels_last);
  detail::Picks& picks = detail::picks_of_thread();
  if (const auto stored = picks.find(key); stored != picks.end()) {
    if (const auto method = method_named(convolution, stored->second)) return *method;
    detail::refuse("the stored pick {} does not fit {}", stored->second, key);
  }
  std::optional<ConvMethod> method = from_cache(convolution, key);
  if (!method) {
    const ConvMethod measured = fastest(gpu, convolution, call);
    gpu.allocator().trim(kLargeBlock);
    add_to_cache(key, measured);
    // Of runs that measure at the same time, all follow the first to write.
    method = from_cache(convolution, key).value_or(measured);
  }
  picks[key] = method->name;
  return *method;
}

}  // namespace tachy::cuda
