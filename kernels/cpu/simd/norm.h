#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

// Layer and RMS norm, and the two passes of group norm.
namespace tachy::cpu {

/// Dense rows to normalise.
struct NormRows {
  int64_t count;
  int64_t size;
  double epsilon;
  /// True for layer norm, and false for RMS norm.
  bool subtracts_mean;
};

/// Some adjacent channels of one image, and the gradient of the result in the same layout, or null.
struct NormPlanes {
  const float* x;
  const float* grad;
  int64_t channels;
  int64_t pixels;
  /// The distance between pixels if the channels are last, and 0 if each channel is dense.
  int64_t pixel_stride;
};

/// The sums over a channel's pixels. A deviation is x less the channel's centre. The last two need a
/// gradient.
enum PlaneSum : uint8_t { kDeviations, kSquaredDeviations, kGrads, kGradsTimesDeviations, kPlaneSums };

/// For each channel, the factors of `(x - mean) * scale + offset + grad * gain`.
struct PlaneFactors {
  float* means;
  float* scales;
  float* offsets;
  float* gains;
};

struct NormKernels {
  void (*rows)(const float* x, const float* weight, const float* bias, NormRows rows, float* out);
  /// Unless `sums` is null, it adds the gradients of the weight and the bias to its two rows.
  void (*rows_grad)(const float* x, const float* weight, const float* grad, NormRows rows, float* out,
                    float* sums);
  /// Writes kPlaneSums for each channel, with the same bits in both layouts.
  void (*sum_planes)(const NormPlanes& planes, const float* centres, double* sums);
  void (*scale_planes)(const NormPlanes& planes, const PlaneFactors& factors, float* out);
};

const NormKernels& norm_kernels();

}  // namespace tachy::cpu
