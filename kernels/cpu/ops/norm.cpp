// Norms over rows. Those per channel are in images/batch_norm.cpp.

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::NormAttrs;

constexpr int64_t kElementsPerTask = 1 << 15;

/// The last input is the bias, or the gradient of the result, which has rows.
KernelPtr bind_rows(const OpCall& call, ReduceKernels::Norm kernel) {
  const int64_t size = call.inputs[0].shape[-1];
  const int64_t rows = call.inputs[0].numel() / size;
  const size_t last = call.inputs.size() - 1;
  const auto run = [=, attrs = call.attrs.as<NormAttrs>()](Operands x) {
    parallel_ranges(rows, divide_up(kElementsPerTask, size), [&](int64_t begin, int64_t end) {
      const int64_t first = begin * size;
      kernel(x.at<float>(0) + first, x.at<float>(1),
             x.at<float>(last) + (last == detail::kNormBias ? 0 : first),
             {end - begin, size, attrs.epsilon, attrs.kind == detail::NormKind::layer},
             x.at<float>(last + 1) + first);
    });
  };
  return staged_dense(call, make_kernel(run));
}

}  // namespace

KernelPtr bind_norm(const OpCall& call) {
  if (call.attrs.as<NormAttrs>().is_per_channel()) return bind_batch_norm(call);
  return bind_rows(call, simd().reduce->norm);
}

KernelPtr bind_norm_grad(const OpCall& call) {
  if (call.attrs.as<NormAttrs>().is_per_channel()) return bind_batch_norm_grad(call);
  return bind_rows(call, simd().reduce->norm_grad);
}

}  // namespace tachy::cpu
