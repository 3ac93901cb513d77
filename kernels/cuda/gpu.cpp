#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include <tachy/core/ops/schema.h>
#include <tachy/kernels/cuda/gpu.h>
#include <tachy/kernels/cuda/libraries.h>

namespace tachy::cuda {
namespace {

/// The stream is non-blocking, or a user's own work on the default stream would break a capture.
cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  TACHY_CHECKED(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  return stream;
}

/// Without a context, cudaGetDevice returns 0, and restoring that device would create an unwanted context of
/// hundreds of megabytes. Only the driver API can tell, and it is looked up since nothing may link to it.
bool thread_has_context() {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  static void* const query = driver == nullptr ? nullptr : dlsym(driver, "cuCtxGetCurrent");
  void* context = nullptr;
  return query == nullptr || (reinterpret_cast<int (*)(void**)>(query)(&context) == 0 && context != nullptr);
}

/// An id for this thread that, unlike a std::thread::id, is never reused.
uint64_t thread_number() {
  static std::atomic<uint64_t> next;
  thread_local const uint64_t number = next++;
  return number;
}

[[noreturn]] void throw_fault(const Fault& fault) {
  if (fault.op == Fault::Op::integers)
    detail::refuse("Rng::integers: the count must be at least 1, not {}", fault.size);
  if (fault.op == Fault::Op::whole_exponent) detail::refuse_exponent(fault.index);
  constexpr const char* kNames[] = {"",        "gather",        "take",          "scatter_add",
                                    "one_hot", "cross_entropy", "crop_and_flip", "put"};
  detail::refuse_index("{}: index {} is out of range for an axis of size {}",
                       kNames[static_cast<int>(fault.op)], fault.index, fault.size);
}

}  // namespace

// cudaSetDevice is called even for the current device: it gives a new thread the context that libraries need.
Gpu::DeviceGuard::DeviceGuard(int index) : before_(index) {
  if (thread_has_context()) TACHY_CHECKED(cudaGetDevice, &before_);
  restores_ = before_ != index;
  TACHY_CHECKED(cudaSetDevice, index);
}

Gpu::DeviceGuard::~DeviceGuard() {
  if (restores_) cudaSetDevice(before_);
}

Gpu::Gpu(int index) : device_{Device::Kind::cuda, index}, stream_(make_stream()), transfers_(stream_) {
  cudaDeviceProp properties{};
  TACHY_CHECKED(cudaGetDeviceProperties, &properties, index);
  name_ = properties.name;
  void* memory = nullptr;
  TACHY_CHECKED(cudaHostAlloc, &memory, sizeof(Fault), cudaHostAllocMapped);
  fault_ = new (memory) Fault{};
  TACHY_CHECKED(cudaHostGetDevicePointer, &memory, fault_, 0);
  fault_on_device_ = static_cast<Fault*>(memory);
}

void Gpu::release(void* data, size_t bytes) noexcept {
  if (is_forked_child()) return;
  const std::lock_guard lock(mutex_);
  allocator_.release(data, bytes);
}

void Gpu::fill_bytes(void* data, int value, size_t bytes) {
  if (bytes > 0) TACHY_CHECKED(cudaMemsetAsync, data, value, bytes, stream_);
}

void Gpu::note_queued(std::string_view op) {
  if (health_check_) health_check_();
  latest_op_ = op;
  if (std::ranges::count(queuing_threads_, thread_number()) == 0) queuing_threads_.push_back(thread_number());
}

template <class Wait>
void Gpu::wait_and_check(const Wait& wait) {
  try {
    wait();
  } catch (const Failure& failure) {
    throw Failure(
        fmt::format("{}\nThe latest op to be queued was {}; with CUDA_LAUNCH_BLOCKING=1 and "
                    "TACHY_COMPILE=off, the failing op is named",
                    failure.what(), latest_op_));
  }
  if (health_check_) health_check_();
  if (fault_->op != Fault::Op::none) {
    const Fault fault = std::exchange(*fault_, {});
    queuing_threads_.push_back(thread_number());
    for (const uint64_t thread : queuing_threads_) unreported_.emplace(thread, fault);
  }
  queuing_threads_.clear();
  if (const auto own = unreported_.extract(thread_number())) throw_fault(own.mapped());
}

void Gpu::download(void* host, const void* source, size_t bytes) {
  if (bytes > 0) wait_and_check([&] { transfers_.download(host, source, bytes); });
}

void Gpu::synchronize() {
  wait_and_check([&] { TACHY_CHECKED(cudaStreamSynchronize, stream_); });
}

// All steps are queued before the one wait, so that launch overhead mostly overlaps the previous step.
void Gpu::run_timed(std::span<const detail::Step> steps, std::span<double> seconds) {
  std::vector<Event> events(steps.size() + 1);
  for (Event& event : events) event = make_event(cudaEventDefault);
  TACHY_CHECKED(cudaEventRecord, events.front().get(), stream_);
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].kernel->run(steps[i].operands, steps[i].workspace);
    TACHY_CHECKED(cudaEventRecord, events[i + 1].get(), stream_);
  }
  synchronize();
  for (size_t i = 0; i < steps.size(); ++i) {
    float milliseconds = 0;
    TACHY_CHECKED(cudaEventElapsedTime, &milliseconds, events[i].get(), events[i + 1].get());
    seconds[i] += milliseconds * 1e-3;
  }
}

void* Gpu::blas_workspace() {
  if (blas_workspace_ == nullptr) blas_workspace_ = allocator_.allocate(kBlasWorkspaceBytes);
  if (blas_workspace_ == nullptr)
    throw OutOfMemoryError(fmt::format("not enough memory for cuBLAS's workspace on {}", to_string(device_)));
  return blas_workspace_;
}

cublasContext* Gpu::blas() {
  if (blas_ != nullptr) return blas_;
  cublasHandle_t made = nullptr;
  TACHY_CHECKED(cublasCreate, &made);
  Owned<cublasHandle_t, cublasDestroy> handle(made);
  TACHY_CHECKED(cublasSetStream, made, stream_);  // first, since it resets the workspace
  TACHY_CHECKED(cublasSetWorkspace, made, blas_workspace(), kBlasWorkspaceBytes);
  return blas_ = handle.release();
}

cublasLtContext* Gpu::blas_lt() {
  if (blas_lt_ == nullptr) TACHY_CHECKED(cublasLtCreate, &blas_lt_);
  return blas_lt_;
}

cudnnContext* Gpu::dnn() {
  if (dnn_ != nullptr) return dnn_;
  for (const char* part : {"graph", "ops", "cnn"}) load_cudnn_part(part);
  cudnnHandle_t made = nullptr;
  TACHY_CHECKED(cudnnCreate, &made);
  Owned<cudnnHandle_t, cudnnDestroy> handle(made);
  TACHY_CHECKED(cudnnSetStream, made, stream_);
  return dnn_ = handle.release();
}

}  // namespace tachy::cuda
