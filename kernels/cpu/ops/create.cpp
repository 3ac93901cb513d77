#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

KernelPtr bind_fill(const OpCall& call) {
  const auto& attrs = call.attrs.as<detail::FillAttrs>();
  return with_type(call.outputs.front().dtype, [&]<class T>(T) {
    const T value = attrs.integer ? convert<T>(*attrs.integer) : convert<T>(attrs.real.value);
    return make_kernel(
        [value, count = call.outputs.front().numel()](Operands x) { std::fill_n(x.at<T>(0), count, value); });
  });
}

KernelPtr bind_range(const OpCall& call) {
  const auto& attrs = call.attrs.as<detail::RangeAttrs>();
  return with_type(call.outputs.front().dtype, [&]<class T>(T) {
    return make_kernel([first = attrs.first.value, step = attrs.step.value,
                        count = call.outputs.front().numel()](Operands x) {
      for (int64_t i = 0; i < count; ++i) x.at<T>(0)[i] = convert<T>(first + static_cast<double>(i) * step);
    });
  });
}

}  // namespace tachy::cpu
