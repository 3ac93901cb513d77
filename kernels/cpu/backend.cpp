#include <chrono>
#include <cstring>

#include <tachy/core/compiler/passes/concatenate_in_place.h>
#include <tachy/core/compiler/passes/place_attention.h>
#include <tachy/kernels/cpu/allocator.h>
#include <tachy/kernels/cpu/float_mode.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/ops/formulas.h>
#include <tachy/kernels/cpu/passes/passes.h>
#include <tachy/kernels/cpu/peaks.h>
#include <tachy/kernels/cpu/system.h>

namespace tachy::cpu {
namespace {

using detail::kAlignment;
using detail::Step;

bool is_formula(const detail::Instruction& op) {
  return op.has(detail::kElementwise) || op.is(detail::ops::joined_elementwise);
}

class CpuBackend final : public detail::Backend {
 public:
  void* allocate(size_t bytes, bool zeroed) override { return allocate_block(bytes, zeroed); }
  void release(void* data, size_t bytes) override { release_block(data, bytes); }
  size_t available_bytes() override { return free_memory() + kept_bytes(); }

  void upload(void* target, const void* host, size_t bytes) override {
    if (bytes > 0) std::memcpy(target, host, bytes);
  }
  void download(void* host, const void* source, size_t bytes) override { upload(host, source, bytes); }
  void copy(void* target, const void* source, size_t bytes) override { upload(target, source, bytes); }
  void synchronize() override {}

  size_t alignment() const override { return kAlignment; }
  bool freezes_addresses() const override { return false; }

  bool supports(const OpCall& call) const override { return can_bind(call); }

  // No pass may change the bits of a result, so none fuses away a rounding to bfloat16.
  std::vector<detail::Pass> passes() override {
    using namespace detail;
    const auto can_fuse = [](const Instruction& op) { return op.outputs[0].layout.dtype != DType::bfloat16; };
    const LayoutPreferences layouts{[](const Instruction&) { return ImageLayout::nhwc; }, false, true};
    return {{"fuse_products", fuse_products},
            {"fuse_image_ops", [=](Graph& graph) { fuse_image_ops(graph, can_fuse); }},
            {"inline_norms", inline_norms},
            {"fuse_elementwise", [](Graph& graph) { fuse_elementwise(graph, false); }},
            {"merge_updates", merge_updates},
            {"channels_last", [=](Graph& graph) { store_channels_last(graph, layouts); }},
            {"pack_convolutions", pack_convolutions},
            {"pack_factors", pack_factors},
            {"fuse_activations", fuse_activations},
            {"place_attention", place_attention},
            {"hoist_packing", hoist_packing},
            {"fuse_rows", fuse_rows},
            {"join_elementwise", join_elementwise},
            {"concatenate_in_place", [](Graph& graph) { concatenate_in_place(graph, is_formula); }},
            {"overwrite_gradients", overwrite_gradients},
            {"deal_to_lanes", deal_to_lanes}};
  }

  KernelPtr bind(const OpCall& call) override { return bind_kernel(call); }

  void run(const Step& step) override {
    const FlushSubnormals flush;
    step.kernel->run(step.operands, step.workspace);
  }

  void run_timed(std::span<const Step> steps, std::span<double> seconds) override {
    auto before = std::chrono::steady_clock::now();
    for (size_t i = 0; i < steps.size(); ++i) {
      run(steps[i]);
      const auto after = std::chrono::steady_clock::now();
      seconds[i] += std::chrono::duration<double>(after - std::exchange(before, after)).count();
    }
  }

  detail::Peaks peaks() override { return measure_peaks(); }

  std::unique_ptr<detail::Executable> link(std::vector<Step> steps) override {
    return link_steps(std::move(steps));
  }
};

}  // namespace
}  // namespace tachy::cpu

// Never destroyed: tensors with static lifetime release their memory through it.
tachy::detail::Backend& tachy::detail::cpu_backend() {
  static auto* const backend = new cpu::CpuBackend();
  return *backend;
}
