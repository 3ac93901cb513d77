#pragma once

#include <tachy/core/cuda.h>
#include <tachy/core/detail/backend.h>

namespace tachy::detail {

struct GpuInfo {
  std::string uuid;
  /// The compute capability, such as 80 for sm_80.
  int capability = 0;
  size_t total_bytes = 0;
  /// Changes with the card, the driver, NVIDIA's libraries and the build of tachy.
  std::string fingerprint = {};

  bool has_bfloat16() const { return capability >= 80; }
};

/// The interface of the CUDA module (kernels/cuda), which its C function `tachy_cuda_module()` returns.
class CudaModule {
 public:
  virtual ~CudaModule() = default;

  /// Fills in the devices and the versions, and returns each GPU without its fingerprint. It throws an
  /// InputError if there is no GPU, and an Error if CUDA does not work.
  virtual std::vector<GpuInfo> describe(CudaStatus& status) = 0;
  virtual Backend& backend(int index) = 0;
};

/// Whether cuda_status() has no device because a driver or a library fails, and not because there is none.
bool is_cuda_broken();

/// Both throw an InputError that says why, if there is no such device.
Backend& cuda_backend(Device device);
const GpuInfo& gpu_info(Device device);

}  // namespace tachy::detail
