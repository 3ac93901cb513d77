#include <pthread.h>

#include <tachy/core/detail/fail.h>
#include <tachy/kernels/cuda/status.h>

namespace tachy::cuda {
namespace {

/// Written only in a new child, which has one thread.
bool forked = false;

std::string advice_for(cudaError_t status) {
  if (status == cudaErrorNoKernelImageForDevice) {
    return "; this build has no code for this GPU. tachy needs sm_75 or later, and TACHY_CUDA_ARCHITECTURES "
           "must include the GPU if it is set";
  }
  int driver = 0;
  if ((status != cudaErrorInsufficientDriver && status != cudaErrorUnsupportedPtxVersion &&
       status != cudaErrorCallRequiresNewerDriver) ||
      cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "";
  }
  return fmt::format(
      "; the driver supports CUDA {}, and tachy was built with CUDA {}: update the NVIDIA driver, or build "
      "tachy with an older toolkit",
      cuda_version_name(driver), cuda_version_name(CUDART_VERSION));
}

}  // namespace

void report(std::string_view call, const char* cause) {
  throw Failure(fmt::format("{} failed: {}", call, cause));
}

void report(std::string_view call, cudaError_t status) {
  const std::string cause = cudaGetErrorString(status) + advice_for(status);
  cudaGetLastError();  // clears the error, or a later library call would report it again
  report(call, cause.c_str());
}

std::string cuda_version_name(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool is_forked_child() { return forked; }

void require_unforked() {
  if (!forked) return;
  detail::refuse(
      "this process was forked after CUDA had started, and cannot use a GPU; use the CPU in it, or spawn "
      "it, as Python's multiprocessing and AsyncVectorEnv do with the context \"spawn\"");
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  TACHY_CHECKED(cudaEventCreateWithFlags, &event, flags);
  return Event(event);
}

}  // namespace tachy::cuda
