#pragma once

#include <cmath>
#include <vector>

#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

/// The arithmetic of "batch_norm" on rows of channels. Its gradient and the convolutions use it too, so that
/// all round alike.
template <class T>
class Normaliser {
 public:
  Normaliser(int64_t channels, double epsilon) : epsilon_(epsilon), inverse_(channels), scale_(channels) {}

  /// From the four operands that start at `first`: mean, variance, weight and bias.
  void prepare(Operands x, size_t first) {
    mean_ = x.at<T>(first);
    bias_ = x.at<T>(first + 3);
    for (size_t c = 0; c < scale_.size(); ++c) {
      inverse_[c] = static_cast<T>(1 / std::sqrt(x.at<T>(first + 1)[c] + epsilon_));
      scale_[c] = inverse_[c] * x.at<T>(first + 2)[c];
    }
  }

  /// A plain view, which a loop can keep in registers.
  struct View {
    T centred(T x, int64_t c) const { return x - mean[c]; }
    T operator()(T x, int64_t c) const { return centred(x, c) * scale[c] + bias[c]; }

    const T* mean;
    /// 1 / sqrt(variance + epsilon), and that times the weight.
    const T* inverse;
    const T* scale;
    const T* bias;
  };

  View view() const { return {mean_, inverse_.data(), scale_.data(), bias_}; }

 private:
  double epsilon_;
  const T* mean_ = nullptr;
  const T* bias_ = nullptr;
  std::vector<T> inverse_;
  std::vector<T> scale_;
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
