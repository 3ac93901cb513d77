#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// Elements to a task.
constexpr int64_t kGrain = 1 << 15;

KernelPtr bind_rows(const OpCall& call, ReduceKernels::Norm kernel, bool third_has_rows) {
  const int64_t size = call.inputs[1].numel();
  const int64_t rows = call.inputs[0].numel() / size;
  const double epsilon = call.attrs.reals[0];
  return staged_dense(call, make_kernel([=](Operands x) {
                        parallel_ranges(rows, divide_up(kGrain, size), [&](int64_t begin, int64_t end) {
                          const int64_t first = begin * size;
                          kernel(x.at<float>(0) + first, x.at<float>(1),
                                 x.at<float>(2) + (third_has_rows ? first : 0), end - begin, size, epsilon,
                                 x.at<float>(3) + first);
                        });
                      }));
}

}  // namespace

KernelPtr bind_layer_norm(const OpCall& call) { return bind_rows(call, simd().reduce->layer_norm, false); }
KernelPtr bind_layer_norm_grad(const OpCall& call) {
  return bind_rows(call, simd().reduce->layer_norm_grad, true);
}

}  // namespace tachy::cpu
