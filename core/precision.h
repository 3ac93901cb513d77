#pragma once

#include <cstdint>
#include <string_view>

// How arithmetic is done on float32 tensors. Both settings belong to the calling thread, and compiled
// functions follow them. The CPU always repeats, and heeds only bf16.
namespace tachy {

enum class Precision : uint8_t {
  /// Every bit of float32.
  fp32,
  /// On a GPU, products and convolutions may round their factors to 10 bits of mantissa.
  tf32,
  /// They may round them to bfloat16; on the CPU only convolutions do. On a GPU conv2d() also gives bfloat16,
  /// which batch_norm() and elementwise ops keep; sums, means, softmax and losses go back to float32. Weights
  /// and their gradients stay float32.
  bf16,
};

Precision parse_precision(std::string_view name);
std::string_view to_string(Precision precision);

/// fp32 at first.
void set_precision(Precision precision);
Precision current_precision();

/// Rules out the kernels whose order of sums changes from run to run. Off at first.
void set_deterministic(bool on);
bool is_deterministic();

}  // namespace tachy
