#pragma once

#include <cmath>
#include <vector>

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/simd/transforms.h>

// What batch norm and the convolutions share.
namespace tachy::cpu {

/// The layouts that these kernels need: images channels-last, and per-channel vectors in float64.
inline std::vector<Layout> image_layouts(const OpCall& call, DType dtype) {
  std::vector<Layout> layouts = operand_layouts(call);
  for (Layout& x : layouts)
    x = x.rank() > 1 ? detail::channels_last(x.shape, dtype) : Layout::dense(x.shape, DType::float64);
  return layouts;
}

/// Computes and owns the coefficients of a ChannelNorm.
template <class T>
struct Normaliser {
  /// Reads the weight, bias, mean and variance from the operands that start at `first`.
  ChannelNorm<T> prepare(Operands x, size_t first) {
    for (int64_t c = 0; c < channels; ++c) {
      const auto operand = [&](detail::NormInput i) {
        return x.at<double>(first + i - detail::kNormWeight)[c];
      };
      mean[c] = static_cast<T>(operand(detail::kNormMean));
      mean_rest[c] = operand(detail::kNormMean) - mean[c];
      inverse[c] = 1 / std::sqrt(operand(detail::kNormVariance) + epsilon);
      scale[c] = static_cast<T>(inverse[c] * operand(detail::kNormWeight));
      bias[c] = static_cast<T>(operand(detail::kNormBias) - mean_rest[c] * scale[c]);
    }
    return {mean.data(), scale.data(), bias.data()};
  }

  int64_t channels;
  double epsilon;
  /// 1 / sqrt(variance + epsilon).
  std::vector<double> inverse = std::vector<double>(channels);
  /// What the mean loses in rounding to T. It is folded into the bias.
  std::vector<double> mean_rest = std::vector<double>(channels);
  std::vector<T> mean = std::vector<T>(channels);
  std::vector<T> scale = std::vector<T>(channels);
  std::vector<T> bias = std::vector<T>(channels);
};

template <class T>
T rectified(T x) {
  return x < 0 ? 0 : x;
}

/// Calls `body(c)` for each channel, in a loop that the compiler may vectorise without alias checks.
template <class Body>
void for_each_channel(int64_t channels, const Body& body) {
#pragma GCC ivdep
  for (int64_t c = 0; c < channels; ++c) body(c);
}

}  // namespace tachy::cpu
