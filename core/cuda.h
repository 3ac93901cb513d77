#pragma once

#include <string>
#include <vector>

namespace tachy {

struct CudaStatus {
  /// The path of the back end's module; empty if tachy was built without it.
  std::string module;
  /// The name and memory of each GPU, in the order of "cuda:N".
  std::vector<std::string> devices;
  /// The versions of the driver and the libraries, if there is a device.
  std::string versions;
  /// Why there is no device, if there is none.
  std::string problem;
};

/// The first call loads the module, if there is a driver. TACHY_CUDA_MODULE in the environment names a module
/// to load in any case.
const CudaStatus& cuda_status();

}  // namespace tachy
