#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::experiment::detail {

struct CheckResult {
  std::string name;
  int64_t comparisons = 0;
  /// The largest difference from the CPU, as a share of what was allowed.
  double worst = 0;
  /// Empty if it passed.
  std::vector<std::string> failures = {};
  /// Whether any failure is a wrong result, and not an error.
  bool disagrees = false;
};

/// Gathers how a GPU's results differ from the CPU's.
class DeviceComparison {
 public:
  DeviceComparison(Device device, std::string name) : device_(device), result_{std::move(name)} {}

  Device device() const { return device_; }
  const CheckResult& result() const { return result_; }

  /// Comparisons in `action` go under `subject`. An Error ends it and is noted.
  void of(const std::string& subject, const std::function<void()>& action);
  /// Each element may differ by `tolerance` * (1 + the largest expected one).
  void elements(const Tensor& actual, const Tensor& expected, double tolerance);
  /// The length of the difference may be `tolerance` times that of `expected`.
  void lengths(const std::string& what, const Tensor& actual, const Tensor& expected, double tolerance);
  /// How training has moved the tensors from `start`, each against the length of its move on the CPU. Single
  /// elements say little: a ReLU near zero may go either way.
  void moves(const NamedTensors& start, const NamedTensors& actual, const NamedTensors& expected,
             double tolerance);

 private:
  void note(const std::string& what, double difference, double allowed);

  Device device_;
  CheckResult result_;
  std::string subject_;
};

}  // namespace tachy::experiment::detail
