#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include <tachy/core/detail/nvidia_libraries.h>

namespace tachy::detail {
namespace {

/// Each `folder`/*/`rest` that exists, in order.
std::vector<std::filesystem::path> one_level_below(const std::filesystem::path& folder,
                                                   const std::filesystem::path& rest) {
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; exists(entry->path() / rest, ignored)) found.push_back(entry->path() / rest);
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<std::filesystem::path>& python_package_folders() {
  static std::vector<std::filesystem::path> folders;
  return folders;
}

void prefer_pip_library(const std::string& name) {
  if (dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  std::vector<std::filesystem::path> folders = python_package_folders();
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* prefix = std::getenv(variable);
    if (prefix == nullptr || *prefix == 0) continue;
    for (auto& folder : one_level_below(std::filesystem::path(prefix) / "lib", "site-packages"))
      folders.push_back(std::move(folder));
  }
  for (const std::filesystem::path& folder : folders) {
    for (const std::filesystem::path& file : one_level_below(folder / "nvidia", "lib/" + name)) {
      if (dlopen(file.c_str(), RTLD_LAZY) != nullptr) return;
    }
  }
}

}  // namespace tachy::detail
