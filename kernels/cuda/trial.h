#pragma once

#include <vector>

#include <tachy/kernels/cuda/kernel.h>

// Trial runs of a library's kernel at its real size, for its results and its time. The batch repeats a few
// images, so that the host has only those to compute, and every element can still be compared.
namespace tachy::cuda {

using Values = std::vector<double>;

/// The different images in a batch. An odd number, so that they do not line up with a kernel's tiles.
constexpr int64_t distinct_images(int64_t batch) { return batch < 3 ? batch : 3; }
/// How often one of them occurs.
constexpr int64_t repeats_of_image(int64_t image, int64_t batch) {
  return (batch - image - 1) / distinct_images(batch) + 1;
}

/// Uniform within 1 of `centre`, and rounded to `dtype`.
Values random_values(int64_t count, DType dtype, uint64_t seed, double centre = 0);

/// Memory on the GPU that repeats a pattern of values, or without one is all NaN.
class TrialArray {
 public:
  TrialArray(Gpu& gpu, int64_t count, DType dtype, const Values& pattern = {});

  void* data() const { return memory_.get(); }
  /// The largest difference from the repeated `pattern`, as a share of its largest value or of `least_scale`.
  /// It is infinite if any element is NaN.
  double error(const Values& pattern, double least_scale) const;

 private:
  Gpu& gpu_;
  size_t count_;
  DType dtype_;
  std::shared_ptr<void> memory_;
};

/// The least of a few runs, or of one if that is far above `to_beat`.
double seconds_of(Gpu& gpu, const detail::Step& step, double to_beat);

}  // namespace tachy::cuda
