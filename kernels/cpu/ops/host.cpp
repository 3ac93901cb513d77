// The ops that hand their memory to other code.

#include <cstring>

#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops/schema.h>
#include <tachy/kernels/cpu/kernel.h>

namespace tachy::cpu {

KernelPtr bind_host_kernel(const OpCall& call) {
  std::vector<Layout> dense;
  std::vector<HostArray> arrays;
  for (const auto* layouts : {&call.inputs, &call.outputs}) {
    for (const Layout& layout : *layouts) {
      dense.push_back(Layout::dense(layout.shape, layout.dtype));
      arrays.emplace_back(nullptr, layout.shape, layout.dtype);
    }
  }
  return staged(call, dense,
                make_kernel([attrs = call.attrs, arrays, inputs = call.inputs.size()](Operands x) mutable {
                  for (size_t i = 0; i < arrays.size(); ++i)
                    arrays[i] = HostArray(x[i], arrays[i].shape(), arrays[i].dtype());
                  attrs.as<detail::HostKernelAttrs>().function(std::span(arrays).first(inputs),
                                                               std::span(arrays).subspan(inputs));
                }));
}

KernelPtr bind_sum_over_ranks(const OpCall& call) {
  const Layout& out = call.outputs.front();
  const Layout dense = Layout::dense(out.shape, out.dtype);
  return staged(call, {dense, dense}, make_kernel([dense](Operands x) {
                  std::memcpy(x[1], x[0], dense.extent_bytes());
                  detail::transport()->sum(x[1], dense.numel(), dense.dtype);
                }));
}

}  // namespace tachy::cpu
