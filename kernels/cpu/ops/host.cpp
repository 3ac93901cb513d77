// The ops that call code outside the back end: a user's function, and the all-reduce between ranks.

#include <cstring>

#include <tachy/core/detail/ranks.h>
#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

KernelPtr bind_host_kernel(const OpCall& call) {
  std::vector<Layout> dense = operand_layouts(call);
  std::vector<HostArray> arrays;
  for (Layout& layout : dense) {
    layout = Layout::dense(layout.shape, layout.dtype);
    arrays.emplace_back(nullptr, layout.shape, layout.dtype);
  }
  const auto run = [attrs = call.attrs, arrays, inputs = call.inputs.size()](Operands x) mutable {
    for (size_t i = 0; i < arrays.size(); ++i)
      arrays[i] = HostArray(x[i], arrays[i].shape(), arrays[i].dtype());
    attrs.as<detail::HostKernelAttrs>().function(std::span(arrays).first(inputs),
                                                 std::span(arrays).subspan(inputs));
  };
  return staged(call, dense, make_kernel(run));
}

KernelPtr bind_sum_over_ranks(const OpCall& call) {
  const Layout& out = call.outputs.front();
  const Layout dense = Layout::dense(out.shape, out.dtype);
  return staged(call, {dense, dense}, make_kernel([dense](Operands x) {
                  std::memcpy(x[1], x[0], dense.extent_bytes());
                  detail::transport()->all_reduce(x[1], dense.numel(), dense.dtype);
                }));
}

}  // namespace tachy::cpu
