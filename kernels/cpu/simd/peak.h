#pragma once

// A loop that reaches a core's peak rate of arithmetic.
namespace tachy::cpu {

struct PeakKernels {
  /// Runs independent multiply-adds that never leave the registers, and returns the number of operations.
  double (*multiply_add)();
};

const PeakKernels& peak_kernels();

}  // namespace tachy::cpu
