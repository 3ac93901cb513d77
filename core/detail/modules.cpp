#include <dlfcn.h>

#include <filesystem>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/modules.h>

namespace tachy::detail {

std::string module_beside_core(const char* file) {
  Dl_info core{};
  if (dladdr(reinterpret_cast<void*>(&module_beside_core), &core) == 0) return "";
  std::error_code error;
  const auto path = std::filesystem::canonical(core.dli_fname, error).parent_path() / file;
  return std::filesystem::exists(path, error) ? path.string() : "";
}

void* load_entry(const std::string& path, const char* function, const char* name) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library == nullptr ? nullptr : dlsym(library, function);
  if (entry == nullptr) fail("the {} module does not load: {}", name, dlerror());
  return entry;
}

}  // namespace tachy::detail
