#pragma once

#include <tachy/experiment/device/device_comparison.h>

// The short test that a GPU must pass before a run uses it.
namespace tachy::experiment::detail {

/// Runs each kind of kernel and library call that training uses, eagerly and as a graph, and compares with
/// the CPU. For a precision other than fp32 it runs only the ops that the precision affects. It stops after
/// the first group of ops that fails.
void run_self_test(DeviceComparison& comparison, Precision precision);

/// Why `gpu` must not be trusted in `precision`; empty if it may. A pass or a wrong result is cached, and
/// an error, such as a lack of memory, is not.
std::string self_test_failure(Device gpu, Precision precision);

/// Clears the cached self-test results of `gpu`, except for a failure of `tachy check`.
void forget_self_tests(Device gpu);
/// Caches the result of `tachy check`, where an empty `failure` is a pass. self_test_failure() reports it.
void remember_check(Device gpu, const std::string& failure);

}  // namespace tachy::experiment::detail
