// Finds and loads the CUDA back end. Its libraries cost 85 ms and 150 MB, so nothing links to it.

#include <dlfcn.h>

#include <cstdlib>

#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/modules.h>

namespace tachy {
namespace {

struct Loaded {
  CudaStatus status;
  detail::CudaModule* module = nullptr;
};

Loaded load() {
  const char* named = std::getenv("TACHY_CUDA_MODULE");
  const bool is_named = named != nullptr && *named != 0;
  Loaded loaded;
  CudaStatus& status = loaded.status;
  status.module = is_named ? named : detail::module_beside_core("libtachy_cuda.so");
  try {
    if (status.module.empty())
      detail::fail("tachy was built without CUDA, which needs nvcc, cuBLAS and cuDNN");
    if (!is_named && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) detail::fail("there is no NVIDIA driver");
    void* entry = detail::load_entry(status.module, "tachy_cuda_module", "CUDA");
    loaded.module = reinterpret_cast<detail::CudaModule* (*)()>(entry)();
    loaded.module->describe(status);
  } catch (const Error& error) {
    status.devices.clear();
    status.problem = error.what();
  }
  return loaded;
}

/// Never destroyed: tensors with static lifetime release their memory through it.
const Loaded& loaded() {
  static const auto* const instance = new Loaded(load());
  return *instance;
}

}  // namespace

const CudaStatus& cuda_status() { return loaded().status; }

detail::Backend& detail::cuda_backend(Device device) {
  const auto& [status, module] = loaded();
  if (status.devices.empty())
    refuse("device {} is not available: {}; use cpu", to_string(device), status.problem);
  if (device.index < 0 || device.index >= std::ssize(status.devices))
    refuse("device {} is not available: the last GPU is cuda:{}", to_string(device),
           status.devices.size() - 1);
  return module->backend(device.index);
}

}  // namespace tachy
