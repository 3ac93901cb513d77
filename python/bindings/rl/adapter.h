#pragma once

#include "common.h"

namespace tachy::python {

/// The Adapter of tachy/_adapters.py that an environment wraps, or None for a native one. Needs the GIL.
nb::object adapter_of(const rl::Env& env);

}  // namespace tachy::python
