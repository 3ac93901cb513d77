#pragma once

#include <tachy/kernels/cuda/kernel.h>

// Validates and benchmarks a library's kernel at its real size. The test batch repeats a few distinct images,
// so the CPU computes a reference for only those, and every element is still compared.
namespace tachy::cuda {

/// `images` with a batch of at most 3, the number of distinct test images. No tile size is a multiple of 3.
Shape distinct_images(Shape images);
/// How often each distinct image occurs in a batch, as float64 of shape [images, 1, 1, 1].
Tensor image_counts(int64_t batch);
/// A float64 tensor on the CPU, uniform within 1 of `centre`, whose values `dtype` holds exactly.
Tensor random_values(const Shape& shape, DType dtype, uint64_t seed, double centre = 0);

/// A kernel's operand in GPU memory. It repeats `values` along axis 0, and without them is all NaN.
class TestOperand {
 public:
  TestOperand(Gpu& gpu, const Layout& layout, const Tensor& values = {});

  void* data() const { return memory_.get(); }
  /// The largest difference from the repeated `expected`, relative to its largest magnitude or to
  /// `least_scale`, whichever is greater. It is infinite if any element is NaN.
  double relative_error(const Tensor& expected, double least_scale = 1) const;

 private:
  Gpu& gpu_;
  Layout layout_;
  std::shared_ptr<void> memory_;
};

/// The seconds that the work queued by `enqueue` takes: the best of four runs, or one run that is far slower
/// than `to_beat`.
double benchmark(Gpu& gpu, const std::function<void()>& enqueue, double to_beat = INFINITY);

}  // namespace tachy::cuda
