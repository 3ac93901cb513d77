#pragma once

#include <memory>
#include <span>

#include <tachy/core/tensor.h>
#include <tachy/rl/space.h>

namespace tachy::rl {

/// Normalises vectors by their running mean and variance, and clips them to [-10, 10]. Like a Tensor it is a
/// handle, and compiled functions see its current statistics.
class Normalizer {
 public:
  /// A disabled normaliser: it leaves values as they are, and has no state.
  Normalizer() = default;
  /// Unless it `centres`, it only divides by the standard deviation, as for rewards.
  explicit Normalizer(int64_t size, bool centres = true);
  /// For rows of `row_size` that begin with a value of `space`. Only the numbers of its boxes are normalised,
  /// and not bytes or choices. Throws if there are none.
  Normalizer(const Space& space, int64_t row_size);

  bool is_on() const { return parts_ != nullptr; }
  /// Adds one or more vectors to the statistics.
  void update(std::span<const float> rows) const;
  /// These normalise, and leave the statistics alone. The tensor's last axis has the vectors' size, unless
  /// that is 1, or it holds just a value of the space.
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
