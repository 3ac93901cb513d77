#pragma once

#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/simd/transforms.h>

// The passes of batch norm over a part of its operands.
namespace tachy::cpu {

/// Matrices of one shape, in which each column is a channel, or each row if they are planes.
template <class T>
struct ChannelMatrices {
  int64_t rows, columns, pitch;
  bool are_planes;
  ChannelNorm<T> norm;
  /// Whether a ReLU follows the norm.
  bool relu;
  const T* x;
  /// The gradient of the result, and an addend for the output. Each may be null.
  const T* incoming;
  const T* addend;
};

/// The sums add this many rows at a time, so cutting a matrix between such groups changes no bit.
inline constexpr int64_t kRowGroup = 4;

template <class T>
struct BatchNormPasses {
  /// Adds, for each column, x - norm.mean to `first` and its square to `second`. With a gradient, adds that
  /// to `first` and its product with x - norm.mean to `second`.
  void (*sums)(const ChannelMatrices<T>&, T* first, T* second);
  void (*normalise)(const ChannelMatrices<T>&, T* out);
  /// Gives (incoming - shift - (x - mean) * slope) * scale. `out` may be `incoming`.
  void (*input_grad)(const ChannelMatrices<T>&, const T* shift, const T* slope, T* out);
};

struct BatchNormKernels {
  BatchNormPasses<float> floats;
  BatchNormPasses<double> doubles;
};

const BatchNormKernels& batch_norm_kernels();

}  // namespace tachy::cpu
