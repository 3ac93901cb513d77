#pragma once

#include <cmath>
#include <vector>

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

/// The arithmetic of batch norm on rows of channels. Its gradient and the convolutions use it too, so that
/// all round alike.
template <class T>
class Normaliser {
 public:
  Normaliser(int64_t channels, double epsilon)
      : epsilon_(epsilon),
        inverse_(channels),
        mean_rest_(channels),
        mean_(channels),
        scale_(channels),
        bias_(channels) {}

  /// From the four float64 operands that start at `first`: weight, bias, mean and variance. What the mean
  /// loses in rounding to T goes into the bias.
  void prepare(Operands x, size_t first) {
    for (size_t c = 0; c < scale_.size(); ++c) {
      const auto operand = [&](detail::NormInput i) {
        return x.at<double>(first + i - detail::kNormWeight)[c];
      };
      mean_[c] = static_cast<T>(operand(detail::kNormMean));
      mean_rest_[c] = operand(detail::kNormMean) - mean_[c];
      inverse_[c] = 1 / std::sqrt(operand(detail::kNormVariance) + epsilon_);
      scale_[c] = static_cast<T>(inverse_[c] * operand(detail::kNormWeight));
      bias_[c] = static_cast<T>(operand(detail::kNormBias) - mean_rest_[c] * scale_[c]);
    }
  }

  /// 1 / sqrt(variance + epsilon).
  double inverse(int64_t c) const { return inverse_[c]; }
  /// The mean less the view's mean.
  double mean_rest(int64_t c) const { return mean_rest_[c]; }

  /// A plain view, which a loop can keep in registers.
  struct View {
    T centred(T x, int64_t c) const { return x - mean[c]; }
    T operator()(T x, int64_t c) const { return centred(x, c) * scale[c] + bias[c]; }

    const T* mean;
    /// The inverse() times the weight.
    const T* scale;
    const T* bias;
  };

  View view() const { return {mean_.data(), scale_.data(), bias_.data()}; }

 private:
  double epsilon_;
  std::vector<double> inverse_;
  std::vector<double> mean_rest_;
  std::vector<T> mean_;
  std::vector<T> scale_;
  std::vector<T> bias_;
};

template <class T>
T rectified(T x) {
  return x < 0 ? 0 : x;
}

/// A loop whose turns do not depend on each other.
template <class Body>
void for_each_channel(int64_t channels, const Body& body) {
#pragma GCC ivdep
  for (int64_t c = 0; c < channels; ++c) body(c);
}

/// Calls `function` with each flag as a constant, so that the loops in it have no branch and become vector
/// code.
template <class Function>
void with_flags(bool first, bool second, const Function& function) {
  const auto with_second = [&](auto known) {
    second ? function(known, std::true_type()) : function(known, std::false_type());
  };
  first ? with_second(std::true_type()) : with_second(std::false_type());
}

}  // namespace tachy::cpu
