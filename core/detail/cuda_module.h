#pragma once

#include <tachy/core/cuda.h>
#include <tachy/core/detail/backend.h>

namespace tachy::detail {

/// What kernels/cuda gives the core, through a function `tachy_cuda_module()` with C linkage.
class CudaModule {
 public:
  virtual ~CudaModule() = default;

  /// Fills in the devices and the versions, or throws.
  virtual void describe(CudaStatus& status) = 0;
  virtual Backend& backend(int index) = 0;
};

/// Throws an InputError that says why, if there is no such device.
Backend& cuda_backend(Device device);

}  // namespace tachy::detail
