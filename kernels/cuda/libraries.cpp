#include <dlfcn.h>

#include <filesystem>

#include <tachy/kernels/cuda/libraries.h>

namespace tachy::cuda {

void load_cudnn_part(std::string_view part) {
  const std::string name = fmt::format("libcudnn_{}.so.{}", part, CUDNN_MAJOR);
  if (dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  Dl_info main_library{};
  std::filesystem::path path = name;
  if (dladdr(reinterpret_cast<void*>(&cudnnGetVersion), &main_library) != 0) {
    const auto beside = std::filesystem::path(main_library.dli_fname).replace_filename(name);
    if (std::error_code ignored; exists(beside, ignored)) path = beside;
  }
  if (dlopen(path.c_str(), RTLD_LAZY) == nullptr) report("loading cuDNN", dlerror());
}

}  // namespace tachy::cuda
