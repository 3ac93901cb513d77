#pragma once

#include <tachy/core/precision.h>
#include <tachy/experiment/device/device_comparison.h>

namespace tachy::check {

using Comparison = experiment::detail::DeviceComparison;

/// False for bf16 on a GPU that does not have it.
bool can_run(const Comparison& comparison, Precision precision);

void compare_op_table(Comparison& comparison);
void compare_large_ops(Comparison& comparison);
void compare_precisions(Comparison& comparison);
void compare_random_numbers(Comparison& comparison);
void compare_optimisers(Comparison& comparison);
void compare_sac(Comparison& comparison);
void compare_wide_resnet(Comparison& comparison);

}  // namespace tachy::check
