#pragma once

#include <memory>
#include <vector>

#include <tachy/core/compiler/recorder.h>

// For a compiled C++ function that calls code of another language, as an agent calls a network from Python.
namespace tachy::detail {

using HostStates = std::vector<std::shared_ptr<const HostState>>;

/// Call it before such code runs. If the result is not null, this thread is making a new recording of a C++
/// function, which will serve only as long as all the states that are added to the result hold.
HostStates* enter_host_code();

}  // namespace tachy::detail
