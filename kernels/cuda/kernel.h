#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <tachy/core/detail/backend.h>
#include <tachy/core/ops/schema.h>
#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cuda/gpu.h>

// What a GPU's kernels are made with, and the function that binds each.
namespace tachy::cuda {

using namespace kernels;
using detail::Layout;
using detail::OpCall;
using KernelPtr = std::unique_ptr<detail::Kernel>;

/// Of every allocation, temporary and workspace, as NVIDIA's libraries ask.
inline constexpr size_t kGpuAlignment = 256;

/// Queues an op's work, given the addresses of its inputs and then its outputs, and of its workspace. It may
/// run just once, inside a capture: so it must not wait, allocate, or depend on a value of the host's that
/// changes.
using Enqueue = std::function<void(void* const* operands, std::byte* workspace)>;

KernelPtr make_kernel(Enqueue enqueue, size_t workspace_bytes = 0, std::string algorithm = {});

/// Gives `kernel` the operands that it was written for: `wanted` are the layouts of the inputs, then the
/// outputs, and each that differs from the call's, or does not start at a multiple of `alignment`, goes
/// through a copy in the workspace.
KernelPtr staged(Gpu& gpu, const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel,
                 size_t alignment = 1);

/// The layouts of the inputs, then the outputs.
std::vector<Layout> operands_of(const OpCall& call);
/// The same, made dense.
std::vector<Layout> dense_operands_of(const OpCall& call);
/// The same, with the channels of the images last or not.
std::vector<Layout> image_operands_of(const OpCall& call, bool channels_last);

/// A power of two that divides the address of the first element. On a GPU every buffer is aligned, a
/// program's arguments included, so the offset tells.
size_t alignment_of(const Layout& x);

/// Memory for a trial run, with `value` in each byte.
std::shared_ptr<void> scratch(Gpu& gpu, size_t bytes, int value);

KernelPtr bind_elementwise(Gpu& gpu, const OpCall& call);

// The ops that have a kernel here: bind_NAME() makes that of ops::NAME.
// clang-format off
#define TACHY_CUDA_OPS(X) \
  TACHY_PRIMITIVES(X) X(mean) X(mean_square) X(take) X(one_hot) X(unslice) X(whole_exponent) X(softmax) \
  X(log_softmax) X(cross_entropy) X(norm) X(norm_grad) X(channel_moments) X(avg_pool2d) X(avg_unpool2d) \
  X(crop_and_flip) X(sgd_update)
// clang-format on

#define TACHY_DECLARE(name) KernelPtr bind_##name(Gpu& gpu, const OpCall& call);
TACHY_CUDA_OPS(TACHY_DECLARE)
TACHY_DECLARE(elementwise_batch)
#undef TACHY_DECLARE

}  // namespace tachy::cuda
