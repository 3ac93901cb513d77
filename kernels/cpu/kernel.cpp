#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {
namespace {

struct Stage {
  size_t operand;
  bool is_output;
  size_t offset;
  StridedCopy copy;
};

class StagedKernel final : public detail::Kernel {
 public:
  StagedKernel(KernelPtr kernel, std::vector<Stage> stages, size_t operand_count, size_t bytes)
      : kernel_(std::move(kernel)), stages_(std::move(stages)), addresses_(operand_count), bytes_(bytes) {}

  void run(void* const* operands, void* workspace) override {
    std::copy_n(operands, addresses_.size(), addresses_.begin());
    for (const Stage& stage : stages_) {
      addresses_[stage.operand] = static_cast<std::byte*>(workspace) + stage.offset;
      if (!stage.is_output) stage.copy(operands[stage.operand], addresses_[stage.operand]);
    }
    kernel_->run(addresses_.data(), static_cast<std::byte*>(workspace) + bytes_);
    for (const Stage& stage : stages_) {
      if (stage.is_output) stage.copy(addresses_[stage.operand], operands[stage.operand]);
    }
  }

  size_t workspace_bytes() const override { return bytes_ + kernel_->workspace_bytes(); }
  std::string_view algorithm() const override { return kernel_->algorithm(); }

 private:
  KernelPtr kernel_;
  std::vector<Stage> stages_;
  std::vector<void*> addresses_;
  size_t bytes_;
};

}  // namespace

KernelPtr staged(const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel) {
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
  return std::make_unique<StagedKernel>(std::move(kernel), std::move(stages), wanted.size(), bytes);
}

KernelPtr staged_dense(const OpCall& call, KernelPtr kernel) {
  std::vector<Layout> wanted;
  for (const auto* layouts : {&call.inputs, &call.outputs}) {
    for (const Layout& layout : *layouts)
      wanted.push_back(Layout::dense(layout.shape, compute_type(layout.dtype)));
  }
  return staged(call, wanted, std::move(kernel));
}

}  // namespace tachy::cpu
