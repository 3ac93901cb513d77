#pragma once

#include <tachy/check/detail/check_device.h>
#include <tachy/core/tensor.h>

namespace tachy::check {

/// Gathers how a GPU's results differ from the CPU's.
class Comparison {
 public:
  Comparison(Device device, std::string name) : device_(device), result_{std::move(name)} {}

  Device device() const { return device_; }
  const CheckResult& result() const { return result_; }

  /// Comparisons in `action` go under `subject`. An Error ends it and is noted.
  void of(const std::string& subject, const std::function<void()>& action);
  /// Each element may differ by `tolerance` * (1 + the largest expected one).
  void elements(const Tensor& actual, const Tensor& expected, double tolerance);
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

void compare_op_table(Comparison& comparison);
void compare_large_ops(Comparison& comparison);
void compare_precisions(Comparison& comparison);
void compare_random_numbers(Comparison& comparison);
void compare_optimisers(Comparison& comparison);
void compare_sac(Comparison& comparison);
void compare_wide_resnet(Comparison& comparison);

}  // namespace tachy::check
