#pragma once

#include <memory>
#include <span>

#include <tachy/core/tensor.h>

namespace tachy::rl {

/// The running mean and variance of vectors, by which it scales them and then clips them to [-10, 10]. Like a
/// Tensor it is a handle, and compiled functions follow it.
class Normalizer {
 public:
  /// One that is off: it leaves values as they are, and has no state.
  Normalizer() = default;
  /// Unless it `centres`, it only divides by the deviation, as for rewards.
  explicit Normalizer(int64_t size, bool centres = true);

  bool is_on() const { return parts_ != nullptr; }
  /// Counts some whole vectors.
  void update(std::span<const float> rows) const;
  /// Neither changes the statistics. The tensor's last axis has the vectors' size, unless that is 1.
  Tensor operator()(const Tensor& x) const;
  void operator()(std::span<const float> rows, float* out) const;

  /// Copies of "mean", "var" and "count".
  NamedTensors state() const;
  void load_state(const NamedTensors& state) const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace tachy::rl
