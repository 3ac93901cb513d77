// Selects the layout and the cuDNN algorithm of a convolution. No algorithm is used before it has been
// validated against the CPU.

#include <cctype>
#include <fstream>

#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/convolution.h>
#include <tachy/kernels/cuda/validation.h>

namespace tachy::cuda {
namespace {

/// The workspace limit for autotuning. An FFT can ask for many gigabytes.
constexpr size_t kMaxWorkspace = size_t{2} << 30;
/// Blocks of this size go back to the driver after autotuning, since no tensor is likely to reuse them.
constexpr size_t kLargeBlock = size_t{16} << 20;
/// The autotuner's cache, with lines of KEY=ALGORITHM.
constexpr const char* kCacheFile = "conv-picks";

/// The families of cuDNN's algorithms that a user's choice stands for, in order of preference.
std::vector<ConvAlgorithm> families_of(ConvAlgorithm named) {
  using enum ConvAlgorithm;
  if (named == winograd) return {winograd_fused, winograd_nonfused};
  if (named == gemm) return {gemm, implicit_gemm};
  return {named == direct ? implicit_gemm : named};
}

/// The result of the call on float64 inputs that may have a smaller batch.
Tensor convolve_on_cpu(const OpCall& call, const std::vector<Tensor>& inputs, const Shape& shape) {
  detail::ConvAttrs attrs = call.attrs.as<detail::ConvAttrs>();
  attrs.options.algorithms = ConvAlgorithm::gemm;
  const struct FullPrecision {
    FullPrecision() { set_precision(Precision::fp32); }
    ~FullPrecision() { set_precision(before); }
    Precision before = current_precision();
  } full_precision;
  return detail::apply(call.op, inputs, attrs, shape, DType::float64);
}

struct AlgorithmSelector {
  /// The algorithm that the call names, or else the autotuner's.
  ConvMethod select() const {
    const ConvAlgorithms algorithms = call.attrs.as<detail::ConvAttrs>().options.algorithms;
    const ConvAlgorithm named = named_for(shapes.pass, algorithms);
    if (named == ConvAlgorithm::automatic || named == ConvAlgorithm::tune) return autotuned();
    bool fits = false;
    for (const ConvAlgorithm family : families_of(named)) {
      for (const ConvMethod& method : convolution.methods()) {
        if (method.family != family || !convolution.workspace_bytes(method)) continue;
        if (is_valid(method)) return method;
        fits = true;
      }
    }
    const std::string name =
        fmt::format("{}{}", is_deterministic() ? "deterministic " : "", to_string(named));
    const std::string reason = fmt::format(
        "{} for the {} pass of {} in {} and {}",
        fits ? "cuDNN's " + name + " disagrees with the CPU" : "cuDNN has no " + name, to_string(shapes.pass),
        layer_name(call), to_string(dtype), channels_last ? "NHWC" : "NCHW");
    if (!algorithms.where_it_fits)
      detail::refuse("conv2d: {}; name another algorithm or layout, or auto", reason);
    ConvMethod method = autotuned();
    detail::warn_once(fmt::format("{}, so {} runs there", reason, method.name));
    return method;
  }

  /// The pass, the sizes, the layout and the precision, as in "forward:2x8x8x8>8,k3x3,nchw,tf32".
  std::string problem() const {
    return fmt::format("{}:{}x{},{},{}", to_string(shapes.pass), shapes.x[0], layer_name(call),
                       channels_last ? "nhwc" : "nchw", allows_tf32 ? "tf32" : to_string(dtype));
  }

  /// Whether `method` gives the CPU's result, up to rounding. It is tested once for each GPU and problem.
  bool is_valid(const ConvMethod& method) const {
    const std::string test = fmt::format("{} for {}", method.name, problem());
    return detail::run_cached_test(gpu.device(), test, [&] { return validate(method); }).empty();
  }

  /// How `method` differs from the CPU in float64; empty if it is within tolerance.
  std::string validate(const ConvMethod& method) const {
    const bool sums_over_batch = shapes.pass == detail::ConvPass::weight_grad;
    const std::vector<Layout> x = dense_operands_of(call, channels_last);
    const Tensor first = random_values(distinct_images(x[0].shape), dtype, 0);
    const Tensor second = random_values(sums_over_batch ? distinct_images(x[1].shape) : x[1].shape, dtype, 1);
    const TestOperand arrays[] = {{gpu, x[0], first}, {gpu, x[1], second}, {gpu, x[2]}};
    void* const operands[] = {arrays[0].data(), arrays[1].data(), arrays[2].data()};
    const size_t bytes = convolution.workspace_bytes(method).value();
    const std::shared_ptr<void> workspace = scratch(gpu, bytes, 0);
    convolution.enqueue(method, operands, workspace.get(), bytes);

    const Tensor expected =
        sums_over_batch ? convolve_on_cpu(call, {first, second * image_counts(shapes.y[0])}, x[2].shape)
                        : convolve_on_cpu(call, {first, second}, distinct_images(x[2].shape));
    const double terms = call.op.flops(call) / 2 / static_cast<double>(x[2].numel());
    // The least scale is the typical size of a sum of that many products: a few sums may all be near zero.
    const double error = arrays[2].relative_error(expected, std::sqrt(terms) / 3);
    // Wide enough for Winograd, FFT and the rounding of a long sum, but TF32 does not pass as float32.
    const double rounding = dtype == DType::bfloat16 ? 3e-2 : allows_tf32 ? 5e-3 : 1e-4;
    const double tolerance = dtype == DType::float64 ? 1e-11 : rounding + 1e-7 * std::sqrt(terms);
    return error <= tolerance ? "" : fmt::format("its relative error is {:.3g}", error);
  }

  /// The fastest valid algorithm: the one that this thread has selected, or else the one in the machine's
  /// cache, or else the result of a benchmark, which is added to both.
  ConvMethod autotuned() const {
    std::string model = gpu.name();
    std::ranges::replace_if(
        model, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    const std::string key = fmt::format("{}{},cudnn{}:{}{}", detail::kGpuKeyPrefix, model, cudnnGetVersion(),
                                        problem(), is_deterministic() ? ",deterministic" : "");
    detail::SelectedAlgorithms& selected = detail::selected_algorithms();
    if (const auto stored = selected.find(key); stored != selected.end()) {
      const auto method = method_named(stored->second);
      if (!method) detail::refuse("the stored algorithm {} does not fit {}", stored->second, key);
      if (is_valid(*method)) return *method;
      detail::warn_once(
          fmt::format("the stored algorithm {} for {} disagrees with the CPU on this GPU, and is replaced",
                      stored->second, problem()));
    }
    std::optional<ConvMethod> method = from_cache(key);
    if (!method) {
      const ConvMethod measured = fastest();
      detail::append_line(detail::cache_path(kCacheFile), fmt::format("{}={}", key, measured.name));
      // If several runs benchmark at the same time, all use the first line that was written.
      method = from_cache(key).value_or(measured);
      gpu.allocator().trim(kLargeBlock);
    }
    selected[key] = method->name;
    return *method;
  }

  std::optional<ConvMethod> method_named(std::string_view name) const {
    for (const ConvMethod& method : convolution.methods()) {
      if (method.name == name && convolution.workspace_bytes(method)) return method;
    }
    return std::nullopt;
  }

  std::optional<ConvMethod> from_cache(const std::string& key) const {
    std::ifstream file(detail::cache_path(kCacheFile));
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with(key + '=')) continue;
      if (auto method = method_named(line.substr(key.size() + 1)); method && is_valid(*method)) return method;
    }
    return std::nullopt;
  }

  /// The algorithms that run, by their seconds. `cause` gets the last error of one that does not. cuDNN's
  /// Find is not used: it allocates outside the caching allocator, and may return another math type.
  std::multimap<double, ConvMethod> timed_methods(std::string& cause) const {
    std::vector<std::shared_ptr<void>> memory;
    std::vector<void*> operands;
    for (const Layout& x : dense_operands_of(call))
      operands.push_back(memory.emplace_back(scratch(gpu, x.extent_bytes(), 0x3C)).get());
    const size_t room = std::min(kMaxWorkspace, gpu.allocator().available_bytes() / 2);
    std::multimap<double, ConvMethod> timed;
    for (const ConvMethod& method : convolution.methods()) {
      try {
        const std::optional<size_t> bytes = convolution.workspace_bytes(method);
        if (!bytes || *bytes > room) continue;
        const std::shared_ptr<void> workspace = scratch(gpu, *bytes, 0);
        const auto enqueue = [&] { convolution.enqueue(method, operands.data(), workspace.get(), *bytes); };
        timed.emplace(benchmark(gpu, enqueue, timed.empty() ? INFINITY : timed.begin()->first), method);
      } catch (
          const Failure& failure) {  // an algorithm that passed the workspace query may still fail to run
        cause = failure.what();
        gpu.synchronize();
      }
      gpu.allocator().trim(kLargeBlock);
    }
    return timed;
  }

  ConvMethod fastest() const {
    std::string cause = "none fits, or has room for its workspace";
    for (const auto& [seconds, method] : timed_methods(cause)) {
      if (is_valid(method)) return method;
      cause = "each that runs disagrees with the CPU";
    }
    detail::refuse("{}: cuDNN has no algorithm for {} in {}: {}", call.op.name, layer_name(call),
                   to_string(dtype), cause);
  }

  Gpu& gpu;
  const OpCall& call;
  Convolution& convolution;
  bool channels_last;
  detail::ConvShapes shapes{call};
  DType dtype = call.outputs[0].dtype;
  bool allows_tf32 = dtype == DType::float32 && current_precision() != Precision::fp32;
};

}  // namespace

KernelPtr bind_conv2d(Gpu& gpu, const OpCall& call) {
  if (call.inputs[0].numel() == 0) {  // the weight gradient of an empty batch is zero
    return make_kernel([&gpu, bytes = call.outputs[0].extent_bytes()](void* const* operands, std::byte*) {
      gpu.fill_bytes(operands[2], 0, bytes);
    });
  }
  // `automatic` follows the operands, which compile() has laid out. cuDNN has few NHWC kernels for float64.
  const ImageLayout layout = call.attrs.as<detail::ConvAttrs>().options.layout;
  const bool channels_last =
      call.outputs[0].dtype != DType::float64 &&
      (layout == ImageLayout::automatic ? std::ranges::any_of(operands_of(call), detail::is_channels_last)
                                        : layout == ImageLayout::nhwc);
  const auto convolution = std::make_shared<Convolution>(gpu, call, channels_last);
  const ConvMethod method = AlgorithmSelector{gpu, call, *convolution, channels_last}.select();
  const size_t bytes = convolution->workspace_bytes(method).value();
  const auto enqueue = [=](void* const* operands, std::byte* workspace) {
    convolution->enqueue(method, operands, workspace, bytes);
  };
  return staged(gpu, call, dense_operands_of(call, channels_last), make_kernel(enqueue, bytes, method.name),
                16);
}

KernelPtr bind_conv2d_input_grad(Gpu& gpu, const OpCall& call) { return bind_conv2d(gpu, call); }
KernelPtr bind_conv2d_weight_grad(Gpu& gpu, const OpCall& call) { return bind_conv2d(gpu, call); }

}  // namespace tachy::cuda
