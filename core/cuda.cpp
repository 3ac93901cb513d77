// Finds and loads the CUDA back end. Its libraries cost 85 ms and 150 MB, so nothing links to it.

#include <dlfcn.h>
#include <xxhash.h>

#include <cstdlib>
#include <filesystem>

#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/modules.h>
#include <tachy/core/detail/nvidia_libraries.h>

namespace tachy {
namespace {

struct Loaded {
  CudaStatus status;
  detail::CudaModule* module = nullptr;
  std::vector<detail::GpuInfo> gpus;
  bool is_broken = false;
};

/// The path, size and mtime of the library that holds `symbol`. A driver's path holds its full version.
std::string library_identity(const void* symbol) {
  Dl_info library{};
  if (symbol == nullptr || dladdr(symbol, &library) == 0) return "";
  std::error_code ignored;
  const auto path = std::filesystem::canonical(library.dli_fname, ignored);
  return fmt::format("{} {} {};", path.string(), std::filesystem::file_size(path, ignored),
                     std::filesystem::last_write_time(path, ignored).time_since_epoch().count());
}

Loaded load() {
  const char* named = std::getenv("TACHY_CUDA_MODULE");
  const bool is_named = named != nullptr && *named != 0;
  Loaded loaded;
  CudaStatus& status = loaded.status;
  status.module = is_named ? named : detail::module_beside_core("libtachy_cuda.so");
  try {
    if (status.module.empty())
      detail::refuse("tachy was built without CUDA, which needs nvcc, cuBLAS and cuDNN");
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!is_named && driver == nullptr) detail::refuse("there is no NVIDIA driver");
    for (const char* library :
         {"libcublasLt.so." TACHY_CUDA_MAJOR, "libcublas.so." TACHY_CUDA_MAJOR, "libcudnn.so.9"})
      detail::prefer_pip_library(library);
    void* entry = detail::load_entry(status.module, "tachy_cuda_module", "CUDA");
    loaded.module = reinterpret_cast<detail::CudaModule* (*)()>(entry)();
    loaded.gpus = loaded.module->describe(status);
    const std::string software = status.versions + library_identity(entry) +
                                 library_identity(reinterpret_cast<void*>(&library_identity)) +
                                 library_identity(driver == nullptr ? nullptr : dlsym(driver, "cuInit"));
    for (size_t i = 0; i < loaded.gpus.size(); ++i) {
      const std::string setup = status.devices[i] + software;
      loaded.gpus[i].fingerprint =
          fmt::format("{}-{:016x}", loaded.gpus[i].uuid, XXH3_64bits(setup.data(), setup.size()));
    }
  } catch (const Error& error) {
    status.devices.clear();
    status.problem = error.what();
    loaded.is_broken = dynamic_cast<const InputError*>(&error) == nullptr;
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

bool detail::is_cuda_broken() { return loaded().is_broken; }

const detail::GpuInfo& detail::gpu_info(Device device) {
  const CudaStatus& status = cuda_status();
  if (status.devices.empty())
    refuse("device {} is not available: {}; use cpu", to_string(device), status.problem);
  if (device.index < 0 || device.index >= std::ssize(status.devices))
    refuse("device {} is not available: the last GPU is cuda:{}", to_string(device),
           status.devices.size() - 1);
  return loaded().gpus[device.index];
}

detail::Backend& detail::cuda_backend(Device device) {
  gpu_info(device);
  return loaded().module->backend(device.index);
}

}  // namespace tachy
