// Layer norm and RMS norm. Batch norm is in images/batch_norm.cpp.

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/norm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

constexpr int64_t kNormGrain = 1 << 14;

NormRows rows_to_normalise(const OpCall& call) {
  const auto& attrs = call.attrs.as<detail::NormAttrs>();
  const int64_t size = call.inputs[0].shape[-1];
  return {call.inputs[0].numel() / size, size, attrs.epsilon, attrs.kind == detail::NormKind::layer};
}

NormRows with_count(NormRows rows, int64_t count) {
  rows.count = count;
  return rows;
}

}  // namespace

KernelPtr bind_norm(const OpCall& call) {
  if (call.attrs.as<detail::NormAttrs>().is_per_channel()) return bind_batch_norm(call);
  const auto run = [rows = rows_to_normalise(call), kernel = norm_kernels().rows](Operands x) {
    parallel_ranges(rows.count, divide_up(kNormGrain, rows.size), [&](int64_t begin, int64_t end) {
      kernel(x.at<float>(0) + begin * rows.size, x.at<float>(1), x.at<float>(2),
             with_count(rows, end - begin), x.at<float>(3) + begin * rows.size);
    });
  };
  return staged_dense(call, make_kernel(run));
}

// Each block of rows has its own sums for the weight and the bias, and a reduction then adds those.
KernelPtr bind_norm_grad(const OpCall& call) {
  if (call.attrs.as<detail::NormAttrs>().is_per_channel()) return bind_batch_norm(call);
  const NormRows rows = rows_to_normalise(call);
  const int64_t size = rows.size;
  const int64_t per_block =
      std::clamp<int64_t>(kNormGrain / size, std::min<int64_t>(divide_up(rows.count, 4), 32), 128);
  const int64_t blocks = divide_up(rows.count, per_block);
  const size_t vectors = call.outputs.size() - 1;
  const Layout partial{DType::float32, {blocks, size}, {2 * size, 1}};
  const std::shared_ptr<detail::Kernel> sum = vectors == 0
                                                  ? nullptr
                                                  : bind_kernel({detail::ops::sum,
                                                                 detail::ReduceAttrs{{0}},
                                                                 {partial},
                                                                 {Layout::dense({1, size}, DType::float32)}});
  const size_t bytes = sum ? detail::aligned(2 * blocks * size * sizeof(float)) : 0;
  const auto run = [=, kernel = norm_kernels().rows_grad](Operands x, void* workspace) {
    auto* const sums = static_cast<float*>(workspace);
    parallel_ranges(blocks, divide_up(kNormGrain, per_block * size), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t first = block * per_block * size;
        float* own = sum ? sums + 2 * block * size : nullptr;
        if (sum) std::fill_n(own, 2 * size, 0);
        kernel(x.at<float>(0) + first, x.at<float>(1), x.at<float>(3) + first,
               with_count(rows, std::min(per_block, rows.count - block * per_block)), x.at<float>(4) + first,
               own);
      }
    });
    for (size_t i = 0; i < vectors; ++i) {
      void* const operands[] = {sums + i * size, x[5 + i]};
      sum->run(operands, static_cast<std::byte*>(workspace) + bytes);
    }
  };
  return staged_dense(call, make_kernel(bytes + (sum ? sum->workspace_bytes() : 0), run));
}

}  // namespace tachy::cpu
