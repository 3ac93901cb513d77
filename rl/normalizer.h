#pragma once

#include <memory>
#include <span>

#include <tachy/core/tensor.h>

namespace tachy::rl {

/// Normalises vectors by their running mean and variance, and clips them to [-10, 10]. Like a Tensor it is a
/// handle, and compiled functions see its current statistics.
class Normalizer {
 public:
  /// A disabled normaliser: it leaves values as they are, and has no state.
  Normalizer() = default;
  /// Unless it `centres`, it only divides by the standard deviation, as for rewards.
  explicit Normalizer(int64_t size, bool centres = true);

  bool is_on() const { return parts_ != nullptr; }
  /// Adds one or more vectors to the statistics.
  void update(std::span<const float> rows) const;
  /// These normalise, and leave the statistics alone. The tensor's last axis has the vectors' size, unless
  /// that is 1.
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
