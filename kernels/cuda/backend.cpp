// The CUDA module's entry point, and its implementation of Backend.

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include <tachy/core/compiler/passes/place_attention.h>
#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/ops/attention.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/common/norms.h>
#include <tachy/kernels/common/recurrence.h>
#include <tachy/kernels/cuda/images/batch_norm.h>
#include <tachy/kernels/cuda/libraries.h>
#include <tachy/kernels/cuda/passes/passes.h>
#include <tachy/kernels/cuda/peaks.h>

namespace tachy::cuda {
namespace {

using detail::Step;

/// Tensor cores want NHWC. cuDNN's other kernels, its Winograd and FFT among them, are made for NCHW.
ImageLayout best_layout(const detail::Instruction& conv) {
  const DType dtype = conv.outputs.front().layout.dtype;
  const ConvAlgorithms& named = conv.attrs.as<detail::ConvAttrs>().options.algorithms;
  const auto needs_nchw = [](ConvAlgorithm each) {
    return each == ConvAlgorithm::winograd || each > ConvAlgorithm::implicit_gemm;
  };
  const bool uses_tensor_cores =
      dtype == DType::bfloat16 || (dtype == DType::float32 && current_precision() != Precision::fp32);
  return uses_tensor_cores && std::ranges::none_of(
                                  std::array{named.forward, named.input_grad, named.weight_grad}, needs_nchw)
             ? ImageLayout::nhwc
             : ImageLayout::nchw;
}

/// With few queries or few keys a tile would be mostly empty, and the matrix of scores is small.
bool fills_attention_tiles(const OpCall& call) {
  const detail::AttentionSizes n(call);
  return detail::AttentionSizes::fit_kernels(call) && std::min(n.queries, n.keys) >= 32 &&
         std::max({n.queries, n.keys, n.key_size << 9, n.value_size << 9}) < (1 << 30);  // it counts in ints
}

class CudaBackend final : public detail::Backend {
 public:
  explicit CudaBackend(int index) : gpu_(index) {}

  void* allocate(size_t bytes, bool zeroed) override {
    return gpu_.use("allocating", [&] {
      void* data = gpu_.allocator().allocate(bytes);
      if (zeroed && data != nullptr) gpu_.fill_bytes(data, 0, bytes);
      return data;
    });
  }
  void release(void* data, size_t bytes) override { gpu_.release(data, bytes); }
  size_t available_bytes() override {
    return gpu_.use("allocating", [&] { return gpu_.allocator().available_bytes(); });
  }

  void upload(void* target, const void* host, size_t bytes) override {
    gpu_.use("writing a tensor", [&] { gpu_.upload(target, host, bytes); });
  }
  void download(void* host, const void* source, size_t bytes) override {
    gpu_.use("reading a tensor", [&] { gpu_.download(host, source, bytes); });
  }
  void copy(void* target, const void* source, size_t bytes) override {
    if (bytes == 0) return;
    gpu_.use("copying a tensor", [&] {
      TACHY_CHECKED(cudaMemcpyAsync, target, source, bytes, cudaMemcpyDeviceToDevice, gpu_.stream());
    });
  }
  void synchronize() override {
    gpu_.use("waiting", [&] { gpu_.synchronize(); });
  }

  size_t alignment() const override { return kGpuAlignment; }
  bool freezes_addresses() const override { return true; }

  bool supports(const OpCall& call) const override {
    if (&call.op == &detail::ops::attention || &call.op == &detail::ops::attention_grad)
      return fills_attention_tiles(call);
    const bool is_softmax = &call.op == &detail::ops::softmax || &call.op == &detail::ops::log_softmax ||
                            &call.op == &detail::ops::cross_entropy;
    // The kernel for the rows of a norm gives the gradient of x alone.
    const bool sums_rows = &call.op == &detail::ops::norm_grad && call.outputs.size() > 1 &&
                           !call.attrs.as<detail::NormAttrs>().is_per_channel();
    return binders_.contains(&call.op) && fits_norm_kernels(call) && fits_recurrent_kernels(call) &&
           !sums_rows && (!is_softmax || call.inputs[0].numel() > 0);
  }

  std::vector<detail::Pass> passes() override {
    using namespace detail;
    // Convolutions are cuDNN's, so nothing is fused into them.
    const auto can_fuse = [](const Instruction& op) { return !op.has(kConvolution); };
    return {{"fuse_products", fuse_products},
            {"fuse_image_ops", [=](Graph& graph) { fuse_image_ops(graph, can_fuse); }},
            {"fuse_elementwise", [](Graph& graph) { fuse_elementwise(graph, true); }},
            {"merge_updates", merge_updates},
            {"channels_last",
             [](Graph& graph) {
               store_channels_last(graph, {best_layout, true, false});
             }},
            {"library_norms", [this](Graph& graph) { use_library_norms(gpu_, graph); }},
            {"place_attention", place_attention},
            {"batch_elementwise", batch_elementwise}};
  }

  std::unique_ptr<detail::Kernel> bind(const OpCall& call) override {
    const auto found = binders_.find(&call.op);
    const bool is_formula = call.op.has(detail::kElementwise);
    if (!is_formula && found == binders_.end())
      detail::fail("{}: CUDA has no kernel for this op", call.op.name);
    const Binder binder = is_formula ? bind_elementwise : found->second;
    const std::string_view op = call.op.name;
    KernelPtr kernel = gpu_.use(op, [&] { return binder(gpu_, call); });
    kernel->calls_host = call.op.has(detail::kCallsHost);
    kernel->enqueue = [this, op, enqueue = std::move(kernel->enqueue)](void* const* operands,
                                                                       std::byte* workspace) {
      gpu_.use(op, [&] {
        gpu_.note_queued(op);
        enqueue(operands, workspace);
      });
    };
    return kernel;
  }

  void run(const Step& step) override { step.kernel->run(step.operands, step.workspace); }
  void run_timed(std::span<const Step> steps, std::span<double> seconds) override {
    gpu_.use("timing a compiled function", [&] { gpu_.run_timed(steps, seconds); });
  }
  detail::Peaks peaks() override {
    return gpu_.use("measuring the limits for a profile", [&] {
      detail::Peaks& known = peaks_[current_precision()];
      if (known.bandwidths.empty()) known = measure_peaks(gpu_.device());
      return known;
    });
  }
  std::unique_ptr<detail::Executable> link(std::vector<Step> steps) override {
    return make_replay(gpu_, std::move(steps));
  }

 private:
  using Binder = KernelPtr (*)(Gpu&, const OpCall&);

  Gpu gpu_;
  std::unordered_map<Precision, detail::Peaks> peaks_;
#define TACHY_ENTRY(name) {&detail::ops::name, bind_##name},
  const std::unordered_map<const detail::OpDef*, Binder> binders_{
      {&kElementwiseBatch, bind_elementwise_batch},
      {&kCudnnNorm, bind_library_norm},
      {&kCudnnNormGrad, bind_library_norm},
      TACHY_CUDA_OPS(TACHY_ENTRY)};
#undef TACHY_ENTRY
};

/// Detecting GPUs does not need cuDNN, so a cuDNN that fails to load is reported in the text, and is no
/// error.
std::string library_versions() {
  const size_t blas = cublasLtGetVersion();
  const std::string text = fmt::format("cuBLAS {}.{}.{}, ", blas / 10000, blas / 100 % 100, blas % 100);
  try {
    load_cudnn_part("graph");
  } catch (const Failure& failure) {
    return text + failure.what();
  }
  const size_t dnn = cudnnGetVersion();
  return text + fmt::format("cuDNN {}.{}.{}", dnn / 10000, dnn / 100 % 100, dnn % 100);
}

class Module final : public detail::CudaModule {
 public:
  std::vector<detail::GpuInfo> describe(CudaStatus& status) override {
    watch_for_forks();
    int count = 0;
    if (const cudaError_t counted = cudaGetDeviceCount(&count); counted != cudaErrorNoDevice)
      check(counted, "cudaGetDeviceCount");
    if (count == 0) detail::refuse("the driver finds no GPU");
    std::vector<detail::GpuInfo> gpus;
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp gpu{};
      TACHY_CHECKED(cudaGetDeviceProperties, &gpu, index);
      status.devices.push_back(fmt::format("{} (sm_{}{}, {})", gpu.name, gpu.major, gpu.minor,
                                           detail::readable_bytes(static_cast<double>(gpu.totalGlobalMem))));
      std::string uuid;
      for (const char byte : gpu.uuid.bytes) uuid += fmt::format("{:02x}", static_cast<uint8_t>(byte));
      gpus.push_back({uuid, 10 * gpu.major + gpu.minor, gpu.totalGlobalMem});
    }
    int driver = 0;
    int runtime = 0;
    TACHY_CHECKED(cudaDriverGetVersion, &driver);
    TACHY_CHECKED(cudaRuntimeGetVersion, &runtime);
    status.versions = fmt::format("driver {}, runtime {}, {}", cuda_version_name(driver),
                                  cuda_version_name(runtime), library_versions());
    backends_ = std::vector<std::atomic<CudaBackend*>>(count);
    return gpus;
  }

  detail::Backend& backend(int index) override {
    if (CudaBackend* made = backends_[index]) return *made;
    require_unforked();
    const std::lock_guard lock(mutex_);
    try {
      const Gpu::DeviceGuard guard(index);
      if (backends_[index] == nullptr) backends_[index] = new CudaBackend(index);
    } catch (const Failure& failure) {
      detail::fail("starting cuda:{}: {}", index, failure.what());
    }
    return *backends_[index];
  }

 private:
  std::mutex mutex_;
  std::vector<std::atomic<CudaBackend*>> backends_;
};

}  // namespace
}  // namespace tachy::cuda

extern "C" __attribute__((visibility("default"))) tachy::detail::CudaModule* tachy_cuda_module() {
  static auto* const instance = new tachy::cuda::Module();
  return instance;
}
