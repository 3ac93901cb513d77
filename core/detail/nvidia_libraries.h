#pragma once

#include <filesystem>
#include <string>
#include <vector>

// A process can hold one library of each name, and PyTorch works only with those that pip installed for it.
// So tachy takes the copy that is already loaded, or else pip's, or else the system's.
namespace tachy::detail {

/// Folders that may hold pip's `nvidia` package, such as Python's sys.path. The site-packages of an active
/// virtual or conda environment are searched after them.
std::vector<std::filesystem::path>& python_package_folders();

/// Loads pip's copy of a library such as "libcudnn.so.9", unless another copy is loaded. The dynamic linker
/// then resolves that name to it.
void prefer_pip_library(const std::string& name);

}  // namespace tachy::detail
