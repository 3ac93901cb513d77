#pragma once

#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {

/// What the back end makes of each kernel: it selects the device, and puts the op's name on a failure.
class NamedKernel final : public detail::Kernel {
 public:
  NamedKernel(Gpu& gpu, std::string_view op, KernelPtr kernel)
      : gpu_(gpu), op_(op), kernel_(std::move(kernel)) {}

  void run(void* const* operands, void* workspace) override {
    gpu_.use(op_, [&] {
      gpu_.note_queued(op_);
      kernel_->run(operands, workspace);
    });
  }
  size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  std::string_view algorithm() const override { return kernel_->algorithm(); }
  bool runs_on_host() const { return op_ == "host_kernel"; }

 private:
  Gpu& gpu_;
  std::string_view op_;
  KernelPtr kernel_;
};

/// The first run queues the steps, which must be NamedKernels, one by one: the libraries load and set up what
/// they need, as they may not in a capture. Later runs launch one graph, or one for each stretch between host
/// kernels. If the capture fails, they go on as the first.
std::unique_ptr<detail::Executable> make_replay(Gpu& gpu, std::vector<detail::Step> steps);

}  // namespace tachy::cuda
