#pragma once

#include <cstdint>
#include <string_view>

// How arithmetic is done on float32 tensors. Both settings are per thread, and also apply to compiled
// functions. The CPU is always deterministic, and treats tf32 as fp32.
namespace tachy {

enum class Precision : uint8_t {
  /// Full float32 precision.
  fp32,
  /// On a GPU, matrix products and convolutions may round their factors to 10 bits of mantissa.
  tf32,
  /// Mixed precision: matrix products and convolutions may round their factors to bfloat16; on the CPU only
  /// convolutions do. On a GPU conv2d() also gives bfloat16,
  /// which batch_norm() and elementwise ops keep; sums, means, softmax and losses go back to float32. Weights
  /// and their gradients stay float32.
  bf16,
};

Precision parse_precision(std::string_view name);
std::string_view to_string(Precision precision);

/// Sets this thread's precision. The default is fp32.
void set_precision(Precision precision);
Precision current_precision();

/// Allows only kernels that give the same bits on every run. The default is off.
void set_deterministic(bool on);
bool is_deterministic();

}  // namespace tachy
