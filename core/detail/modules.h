#pragma once

#include <string>

// Plug-ins for dlopen(): the CUDA back end and the MPI transport, whose libraries are large or optional.
namespace tachy::detail {

/// The path of `file` in the folder of the core library; empty if it is not there.
std::string module_beside_core(const char* file);

/// Loads a module permanently, and returns the address of `function`. `name` is for error messages.
void* load_entry(const std::string& path, const char* function, const char* name);

}  // namespace tachy::detail
