#pragma once

#include <filesystem>
#include <string>
#include <vector>

// A process can hold one library of each name, and PyTorch works only with those that pip installed for it.
// So tachy takes the copy that is already loaded, or else pip's, or else the system's.
namespace tachy::detail {

/// Folders that may hold pip's `nvidia` package, such as Python's sys.path. The site-packages of an active
/// virtual or conda environment come after them.
std::vector<std::filesystem::path>& python_package_folders();

/// Loads pip's copy of a library such as "libcudnn.so.9" for good, if there is one and no other is loaded.
/// Whatever asks for that name later gets it.
void prefer_pip_library(const std::string& name);

}  // namespace tachy::detail
