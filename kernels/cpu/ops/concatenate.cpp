// Kernels that write their inputs into parts of their output.

#include <cstring>

#include <tachy/kernels/cpu/ops/indices.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {

KernelPtr bind_concatenate(const OpCall& call) {
  const Layout& output = call.outputs.front();
  const int axis = axis_of(call.attrs);
  std::vector<std::pair<StridedCopy, size_t>> parts;
  size_t offset = 0;
  for (const Layout& input : call.inputs) {
    parts.emplace_back(StridedCopy(input, part_of(output, axis, input.shape[axis])), offset);
    offset += input.shape[axis] * output.strides[axis] * size_of(output.dtype);
  }
  // Many parts along the first axis are shared among the threads whole. Otherwise each copy is, if it is
  // large.
  const int64_t count = std::ssize(parts);
  const bool shares_parts = count >= 8 && AroundAxis(output.shape, axis).outer == 1;
  const int64_t grain = shares_parts ? divide_up(2 * kIndexGrain * count, output.numel()) : count;
  return make_kernel([parts = std::move(parts), count, grain](Operands x) {
    parallel_ranges(count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) parts[i].first(x[i], x.at<std::byte>(count) + parts[i].second);
    });
  });
}

KernelPtr bind_unslice(const OpCall& call) {
  const Layout& input = call.inputs.front();
  const Layout& output = call.outputs.front();
  const auto& [axis, start, stop, step] = call.attrs.as<detail::SliceAttrs>();
  const size_t offset = start * output.strides[axis] * size_of(output.dtype);
  const StridedCopy copy(input, part_of(output, axis, input.shape[axis], step));
  return make_kernel([copy, offset, bytes = output.extent_bytes()](Operands x) {
    parallel_ranges(bytes, 16 * kIndexGrain, [&](int64_t begin, int64_t end) {
      std::memset(x.at<std::byte>(1) + begin, 0, end - begin);
    });
    copy(x[0], x.at<std::byte>(1) + offset);
  });
}

}  // namespace tachy::cpu
