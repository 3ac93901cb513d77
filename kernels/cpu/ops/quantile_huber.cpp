#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/quantiles.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

bool fits_quantile_huber_kernel(const OpCall& call) { return call.inputs[0].dtype == DType::float32; }

KernelPtr bind_quantile_huber(const OpCall& call) {
  constexpr int64_t kPairsPerTask = 1 << 16;
  const Shape& shape = call.inputs[0].shape;
  const int64_t rows = shape[0];
  const int64_t count = shape[1] * shape[2];
  const int64_t targets = call.inputs[1].shape[1];
  std::vector<float> midpoints(count);
  for (int64_t i = 0; i < count; ++i) midpoints[i] = (static_cast<float>(i % shape[2]) + 0.5F) / shape[2];
  const auto huber = quantile_kernels().huber;
  const auto run = [=](Operands x) {
    parallel_ranges(rows, divide_up(kPairsPerTask, count * targets), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        x.at<float>(2)[row] = huber(x.at<float>(0) + row * count, midpoints.data(), count,
                                    x.at<float>(1) + row * targets, targets, x.at<float>(3) + row * count);
      }
    });
  };
  return staged_dense(call, make_kernel(run));
}

}  // namespace tachy::cpu
