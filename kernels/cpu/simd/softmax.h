#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

// Softmax, its logarithm, cross-entropy and their gradients, on a block of lines.
namespace tachy::cpu {

enum class SoftmaxOp : uint8_t {
  softmax,
  log_softmax,
  softmax_grad,
  log_softmax_grad,
  cross_entropy,
  /// It leaves out the term of the label, which the caller subtracts.
  cross_entropy_grad
};

/// The most lines of a block.
inline constexpr int64_t kSoftmaxLines = 256;

struct SoftmaxBlock {
  SoftmaxOp op;
  int64_t lines;
  /// The elements of a line.
  int64_t size;
  float smoothing;
  /// The logits, or for softmax_grad and log_softmax_grad the result of their op.
  const float* x;
  /// The incoming gradient, or for cross_entropy each label's logit. That op and its gradient have one value
  /// for each line.
  const float* second;
  /// cross_entropy gives one value for each line.
  float* out;
};

struct SoftmaxKernels {
  int64_t lanes;
  /// Each line is a row of a dense matrix.
  void (*rows)(const SoftmaxBlock& block);
  /// Each line is a column of a matrix with this row stride. There are at least `lanes` of them.
  void (*columns)(const SoftmaxBlock& block, int64_t stride);
};

const SoftmaxKernels& softmax_kernels();

}  // namespace tachy::cpu
