#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::experiment::detail {

struct CheckResult {
  std::string name;
  int64_t comparisons = 0;
  /// The largest difference from the CPU, as a fraction of its tolerance.
  double worst = 0;
  /// One message for each failure; empty if the check passed.
  std::vector<std::string> failures = {};
  /// Whether any failure is a wrong result, and not an error.
  bool disagrees = false;
};

/// Records how a GPU's results differ from the CPU's.
class DeviceComparison {
 public:
  DeviceComparison(Device device, std::string name) : device_(device), result_{std::move(name)} {}

  Device device() const { return device_; }
  const CheckResult& result() const { return result_; }

  /// Runs `action`, whose failures are labelled `subject`. An Error that it throws is recorded as a failure.
  void of(const std::string& subject, const std::function<void()>& action);
  /// Compares elementwise. Each element may differ by `tolerance` * (1 + the largest expected magnitude).
  void elements(const Tensor& actual, const Tensor& expected, double tolerance);
  /// Compares by relative error: the L2 norm of the difference may be `tolerance` times that of `expected`.
  void lengths(const std::string& what, const Tensor& actual, const Tensor& expected, double tolerance);
  /// Compares trained tensors. Each may differ by `tolerance` times the L2 norm of its change from `start` on
  /// the CPU. An elementwise test would be too strict, since a ReLU near zero may go either way.
  void moves(const NamedTensors& start, const NamedTensors& actual, const NamedTensors& expected,
             double tolerance);

 private:
  void note(const std::string& what, double difference, double allowed);

  Device device_;
  CheckResult result_;
  std::string subject_;
};

}  // namespace tachy::experiment::detail
