#pragma once

#include <string>
#include <vector>

// What a compiled function spends its time on.
namespace tachy {

/// One kernel of a compiled program.
struct OpProfile {
  /// The op's line in the listing: its name, the ops fused into it, its shapes and its algorithm.
  std::string description;
  /// Floating-point operations per call of an op that is bound by arithmetic. A convolution counts as direct.
  double flops = 0;
  /// Mean time per call; 0 unless profiling is on.
  double seconds = 0;
  /// The op's name, such as "conv2d_input_grad", its algorithm if it has several, and a convolution's shape.
  std::string name = {};
  std::string algorithm = {};
  std::string layer = {};
  /// The size of its operands.
  double bytes = 0;
  /// The time of `flops` at the device's peak rate, and of `bytes` at its bandwidth; 0 unless profiling is
  /// on.
  double arithmetic_seconds = 0;
  double memory_seconds = 0;
  /// The names of the recorded ops that the kernel computes, in their order.
  std::vector<std::string> sources = {};
  /// In Python, the file and line that called the first of them.
  std::string location = {};
};

/// A table of the kernels, slowest first, with their share of the time and of the device's limit. Kernels
/// that differ only in the tensors that they work on share a row.
std::string to_string(const std::vector<OpProfile>& profile);
/// One call as a JSON trace, for Perfetto or chrome://tracing.
std::string chrome_trace(const std::vector<OpProfile>& profile);

}  // namespace tachy
