#pragma once

#include <tachy/experiment/device/device_comparison.h>

// The implementation of `tachy check`.
namespace tachy {

using experiment::detail::CheckResult;

/// The parts of check_device(), in order.
std::vector<std::string> check_names();

/// Runs one part on a GPU and on the CPU, and compares them. An error on the GPU counts as a failure.
CheckResult check_device(Device device, const std::string& name);

}  // namespace tachy
