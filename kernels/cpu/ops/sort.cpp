#include <tachy/core/ops/sort.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

KernelPtr bind_argsort(const OpCall& call) {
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
