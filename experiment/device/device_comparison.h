#pragma once

#include <functional>

#include <tachy/core/precision.h>
#include <tachy/core/rng.h>

namespace tachy::experiment::detail {

struct CheckResult {
  int64_t comparisons = 0;
  /// The largest difference from the CPU, as a fraction of its tolerance.
  double worst = 0;
  /// One message for each failure; empty if the check passed.
  std::vector<std::string> failures = {};
  /// Whether any failure is a wrong result, and not an error.
  bool disagrees = false;
};

/// Draws its inputs from the generator that it was made with, and returns the tensors to compare.
using TestStep = std::function<std::vector<Tensor>()>;

/// Records how a GPU's results differ from the CPU's.
class DeviceComparison {
 public:
  explicit DeviceComparison(Device device) : device_(device) {}

  Device device() const { return device_; }
  const CheckResult& result() const { return result_; }
  /// False for bf16 on a GPU before sm_80.
  bool supports(Precision precision) const;

  /// Runs `action` in fp32, with its failures labelled `name`. An Error that it throws counts as a failure.
  void run(const std::string& name, const std::function<void()>& action);
  /// Makes a step for each device, with the same seed, and compares the GPU in `precision` with the CPU in
  /// fp32 over four calls: eager, compiled, captured as a CUDA graph, and replayed. Skips what the GPU lacks.
  void run_steps(const std::string& name, Precision precision, double tolerance,
                 const std::function<TestStep(const Rng&)>& make);

  /// Compares elementwise. Each element may differ by `tolerance` * (1 + the largest expected magnitude).
  void check_elements(const Tensor& actual, const Tensor& expected, double tolerance);
  /// Compares by relative error: the L2 norm of the difference may be `tolerance` times that of `expected`.
  void check_norm(const std::string& what, const Tensor& actual, const Tensor& expected, double tolerance);
  /// Compares trained tensors. Each may differ by `tolerance` times the L2 norm of its change from `start` on
  /// the CPU. An elementwise test would be too strict, since rounding may flip a ReLU near zero.
  void check_updates(const NamedTensors& start, const NamedTensors& actual, const NamedTensors& expected,
                     double tolerance);

 private:
  void record(const std::string& what, double difference, double allowed);

  Device device_;
  CheckResult result_;
  std::string label_;
};

}  // namespace tachy::experiment::detail
