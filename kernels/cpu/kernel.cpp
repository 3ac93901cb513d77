#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {

std::vector<Layout> operand_layouts(const OpCall& call) {
  std::vector<Layout> layouts;
  layouts.reserve(call.inputs.size() + call.outputs.size());
  for (const auto* part : {&call.inputs, &call.outputs})
    layouts.insert(layouts.end(), part->begin(), part->end());
  return layouts;
}

KernelPtr staged(const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel) {
  struct Stage {
    size_t operand;
    bool is_output;
    size_t offset;
    StridedCopy copy;
  };
  std::vector<Stage> stages;
  size_t bytes = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const bool is_output = i >= call.inputs.size();
    const Layout& given = is_output ? call.outputs[i - call.inputs.size()] : call.inputs[i];
    if (same_places(given, wanted[i])) continue;
    stages.push_back(
        {i, is_output, bytes, is_output ? StridedCopy(wanted[i], given) : StridedCopy(given, wanted[i])});
    bytes += detail::aligned(wanted[i].extent_bytes());
  }
  if (stages.empty()) return kernel;
  const size_t total_bytes = bytes + kernel->workspace_bytes();
  const std::string_view algorithm = kernel->algorithm();
  auto run = [inner = std::move(kernel), copies = std::move(stages),
              addresses = std::vector<void*>(wanted.size()), bytes](Operands x, void* workspace) mutable {
    std::copy_n(x.addresses, addresses.size(), addresses.begin());
    for (const Stage& stage : copies) {
      addresses[stage.operand] = static_cast<std::byte*>(workspace) + stage.offset;
      if (!stage.is_output) stage.copy(x[stage.operand], addresses[stage.operand]);
    }
    inner->run(addresses.data(), static_cast<std::byte*>(workspace) + bytes);
    for (const Stage& stage : copies) {
      if (stage.is_output) stage.copy(addresses[stage.operand], x[stage.operand]);
    }
  };
  return make_kernel(total_bytes, std::move(run), algorithm);
}

KernelPtr staged_dense(const OpCall& call, KernelPtr kernel) {
  std::vector<Layout> wanted = operand_layouts(call);
  for (Layout& layout : wanted) layout = Layout::dense(layout.shape, compute_type(layout.dtype));
  return staged(call, wanted, std::move(kernel));
}

}  // namespace tachy::cpu
