// What the core sees of the module.

#include <atomic>
#include <map>

#include <tachy/core/detail/cuda_module.h>
#include <tachy/kernels/cuda/libraries.h>
#include <tachy/kernels/cuda/replay.h>

namespace tachy::cuda {
namespace {

using detail::Step;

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

  KernelPtr bind(const OpCall& call) override {
    const auto found = binders_.find(call.op.name);
    if (!call.op.elementwise && found == binders_.end())
      detail::fail("{}: CUDA has no kernel for it", call.op.name);
    const Binder binder = call.op.elementwise ? bind_elementwise : found->second;
    return std::make_unique<NamedKernel>(gpu_, call.op.name,
                                         gpu_.use(call.op.name, [&] { return binder(gpu_, call); }));
  }

  void run(const Step& step) override { step.kernel->run(step.operands, step.workspace); }
  void run_timed(std::span<const Step> steps, std::span<double> seconds) override {
    gpu_.use("timing a compiled function", [&] { gpu_.run_timed(steps, seconds); });
  }
  std::unique_ptr<detail::Executable> link(std::vector<Step> steps) override {
    return make_replay(gpu_, std::move(steps));
  }

  std::optional<size_t> library_norm_bytes(const Layout& x, const detail::NormAttrs& attrs) override {
    return gpu_.use("batch_norm", [&] { return cuda::library_norm_bytes(gpu_, x, attrs); });
  }

 private:
  using Binder = KernelPtr (*)(Gpu&, const OpCall&);

  Gpu gpu_;
#define TACHY_ENTRY(name) {#name, bind_##name},
  const std::map<std::string_view, Binder> binders_{TACHY_CUDA_OPS(TACHY_ENTRY)};
#undef TACHY_ENTRY
};

/// A GPU is found without cuDNN, so a broken one is only noted here.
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
      const Gpu::Selection selection(index);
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
