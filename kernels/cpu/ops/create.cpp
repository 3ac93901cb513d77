#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

KernelPtr bind_fill(const OpCall& call) {
  const detail::Attrs& attrs = call.attrs;
  return with_type(call.outputs.front().dtype, [&]<class T>(T) {
    const T value = attrs.ints.empty() ? convert<T>(attrs.reals[0]) : convert<T>(attrs.ints[0]);
    return make_kernel(
        [value, count = call.outputs.front().numel()](Operands x) { std::fill_n(x.at<T>(0), count, value); });
  });
}

KernelPtr bind_range(const OpCall& call) {
  return with_type(call.outputs.front().dtype, [&]<class T>(T) {
    return make_kernel([first = call.attrs.reals[0], step = call.attrs.reals[1],
                        count = call.outputs.front().numel()](Operands x) {
      for (int64_t i = 0; i < count; ++i) x.at<T>(0)[i] = convert<T>(first + static_cast<double>(i) * step);
    });
  });
}

}  // namespace tachy::cpu
