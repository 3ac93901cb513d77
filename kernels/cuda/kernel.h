#pragma once

#include <utility>

#include <tachy/core/ops/schema.h>
#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cuda/gpu.h>

// Helpers for binding CUDA kernels and replaying them, and the binding function of each op.
namespace tachy::cuda {

using namespace kernels;
using detail::Layout;
using detail::OpCall;

/// The alignment of every allocation, temporary and workspace, which NVIDIA's libraries require.
inline constexpr size_t kGpuAlignment = 256;

/// Queues an op's work, given the addresses of its inputs and then its outputs, and of its workspace. It may
/// run just once, inside a capture: so it must not wait, allocate, or depend on a host value that changes.
using Enqueue = std::function<void(void* const* operands, std::byte* workspace)>;

struct CudaKernel final : detail::Kernel {
  void run(void* const* operands, void* workspace) override {
    enqueue(operands, static_cast<std::byte*>(workspace));
  }
  size_t workspace_bytes() const override { return bytes; }
  std::string_view algorithm() const override { return name; }

  Enqueue enqueue;
  size_t bytes = 0;
  std::string name;
  /// Whether it waits to call a user's function, and so cannot be captured.
  bool calls_host = false;
};
using KernelPtr = std::unique_ptr<CudaKernel>;

KernelPtr make_kernel(Enqueue enqueue, size_t workspace_bytes = 0, std::string algorithm = {});

/// Wraps `kernel`, which needs the layouts `wanted` for its inputs and then its outputs. An operand that has
/// another layout, or does not start at a multiple of `alignment`, is staged through a copy in the workspace.
KernelPtr staged(Gpu& gpu, const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel,
                 size_t alignment = 1);

/// The layouts of the inputs, then the outputs.
std::vector<Layout> operands_of(const OpCall& call);
/// Dense layouts for the inputs, then the outputs. With `channels_last`, images are NHWC.
std::vector<Layout> dense_operands_of(const OpCall& call, bool channels_last = false);

/// A power of two that divides the address of the first element. On a GPU every buffer is aligned, a
/// program's arguments included, so the offset determines it.
size_t alignment_of(const Layout& x);

/// GPU memory for validation or a benchmark, with `value` in each byte.
std::shared_ptr<void> scratch(Gpu& gpu, size_t bytes, int value);

/// Runs steps whose kernels are CudaKernels. The first run queues them one by one, so that the libraries can
/// initialise, which a capture forbids. Later runs launch one CUDA graph for each segment between host
/// kernels. If the capture fails, they queue the steps one by one too.
std::unique_ptr<detail::Executable> make_replay(Gpu& gpu, std::vector<detail::Step> steps);

KernelPtr bind_elementwise(Gpu& gpu, const OpCall& call);

// The ops that have a kernel here: bind_NAME() makes the kernel of ops::NAME.
// clang-format off
#define TACHY_CUDA_OPS(X) \
  TACHY_PRIMITIVES(X) X(mean) X(mean_square) X(take) X(one_hot) X(unslice) X(whole_exponent) X(softmax) \
  X(log_softmax) X(cross_entropy) X(norm) X(norm_grad) X(channel_moments) X(avg_pool2d) X(avg_unpool2d) \
  X(crop_and_flip) X(sgd_update) X(attention) X(attention_grad) X(lstm) X(lstm_grad) X(gru) X(gru_grad)
// clang-format on

#define TACHY_DECLARE(name) KernelPtr bind_##name(Gpu& gpu, const OpCall& call);
TACHY_CUDA_OPS(TACHY_DECLARE)
TACHY_DECLARE(elementwise_batch)
#undef TACHY_DECLARE

}  // namespace tachy::cuda
