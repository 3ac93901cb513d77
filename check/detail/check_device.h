#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tachy/core/device.h>

// What `tachy check` does.
namespace tachy {

struct CheckResult {
  std::string name;
  int64_t comparisons = 0;
  /// The largest difference from the CPU, as a share of what was allowed.
  double worst = 0;
  /// Empty if it passed.
  std::vector<std::string> failures = {};
};

/// The parts of check_device(), in order.
std::vector<std::string> check_names();

/// Runs one part on a GPU and on the CPU, and compares them. An error of the GPU's is one of its failures.
CheckResult check_device(Device device, const std::string& name);

}  // namespace tachy
