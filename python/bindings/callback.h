#pragma once

#include <memory>
#include <vector>

#include "common.h"

namespace tachy::python {

/// A Python callable that the engine keeps. The handle may be copied and dropped without the GIL.
using Callback = std::shared_ptr<nb::object>;

/// Set while this thread records a compiled function: the host kernels of that recording. The function shows
/// them to the garbage collector, which cannot look into a program.
std::vector<Callback>*& recorded_kernels();

}  // namespace tachy::python
