#pragma once

#include <string>

// The parts that need large or optional libraries are modules, which nothing links to.
namespace tachy::detail {

/// The path of a file in the core's own folder; empty if it is not there.
std::string module_beside_core(const char* file);

/// Loads a module for good, and finds a function in it. Errors call it "the `name` module".
void* load_entry(const std::string& path, const char* function, const char* name);

}  // namespace tachy::detail
