#include <tachy/core/ops/sort.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/quantiles.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The kernel for short rows of floats, or null if sorting by comparisons is faster.
KernelPtr bind_short_argsort(const OpCall& call) {
  constexpr int64_t kPairsPerTask = 1 << 17;
  const auto& attrs = call.attrs.as<detail::SortAttrs>();
  const AroundAxis around(call.inputs[0].shape, attrs.axis);
  const int64_t length = around.size;
  const int64_t count = call.outputs[0].shape[attrs.axis];
  // A heap finds the few best of a row in about linear time.
  const int64_t longest = std::min(kMaxRankedLength, simd_lanes() * (count > length / 32 ? 32 : 4));
  if (compute_type(call.inputs[0].dtype) != DType::float32 || around.inner != 1 || length > longest)
    return nullptr;
  return make_kernel([=, descending = attrs.descending, order = quantile_kernels().argsort](Operands x) {
    parallel_ranges(around.outer, divide_up(kPairsPerTask, length * length), [&](int64_t begin, int64_t end) {
      order(x.at<float>(0) + begin * length, end - begin, length, descending,
            x.at<int64_t>(1) + begin * count, count);
    });
  });
}

}  // namespace

KernelPtr bind_argsort(const OpCall& call) {
  if (KernelPtr kernel = bind_short_argsort(call)) return staged_dense(call, std::move(kernel));
  using Entry = detail::LineSorter::Entry;
  // Each task has scratch space for one line, so the number of tasks bounds the workspace.
  constexpr int64_t kMaxTasks = 32;
  constexpr int64_t kMinElements = 1024;
  const detail::LineSorter sorter(call);
  const int64_t grain =
      std::max(divide_up(sorter.lines(), kMaxTasks), divide_up(kMinElements, sorter.length()));
  const size_t bytes = divide_up(sorter.lines(), grain) * sorter.length() * sizeof(Entry);
  const auto bind = [&]<class T>(T) {
    return make_kernel(bytes, [sorter, grain](Operands x, void* workspace) {
      parallel_ranges(sorter.lines(), grain, [&](int64_t begin, int64_t end) {
        Entry* scratch = static_cast<Entry*>(workspace) + begin / grain * sorter.length();
        sorter.sort(x.at<T>(0), x.at<int64_t>(1), begin, end, scratch);
      });
    });
  };
  return staged_dense(call, with_compute_type(call.inputs[0].dtype, bind));
}

}  // namespace tachy::cpu
