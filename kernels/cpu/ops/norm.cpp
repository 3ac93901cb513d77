// Layer norm and RMS norm. Batch norm is in images/batch_norm.cpp.

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/reduce.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

KernelPtr bind_norm(const OpCall& call) {
  constexpr int64_t kElementsPerTask = 1 << 15;
  const auto attrs = call.attrs.as<detail::NormAttrs>();
  if (attrs.is_per_channel()) return bind_batch_norm(call);
  const bool is_grad = &call.op == &detail::ops::norm_grad;
  const ReduceKernels::Norm kernel = is_grad ? reduce_kernels().norm_grad : reduce_kernels().norm;
  const int64_t size = call.inputs[0].shape[-1];
  const int64_t rows = call.inputs[0].numel() / size;
  // The last input is the bias, or for norm_grad the gradient of the result.
  const size_t last = call.inputs.size() - 1;
  const auto run = [=](Operands x) {
    parallel_ranges(rows, divide_up(kElementsPerTask, size), [&](int64_t begin, int64_t end) {
      const int64_t first = begin * size;
      kernel(x.at<float>(0) + first, x.at<float>(1), x.at<float>(last) + (is_grad ? first : 0),
             {end - begin, size, attrs.epsilon, attrs.kind == detail::NormKind::layer},
             x.at<float>(last + 1) + first);
    });
  };
  return staged_dense(call, make_kernel(run));
}

KernelPtr bind_norm_grad(const OpCall& call) { return bind_norm(call); }

}  // namespace tachy::cpu
