#pragma once

#include <string>
#include <vector>

#include <tachy/experiment/device/device_comparison.h>

// What `tachy check` does.
namespace tachy {

using experiment::detail::CheckResult;

/// The parts of check_device(), in order.
std::vector<std::string> check_names();

/// Runs one part on a GPU and on the CPU, and compares them. An error of the GPU's is one of its failures.
CheckResult check_device(Device device, const std::string& name);

}  // namespace tachy
