#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <tachy/core/detail/backend.h>
#include <tachy/core/ops/schema.h>
#include <tachy/kernels/common/elements.h>

// Helpers for writing CPU kernels, and the functions that make the kernel of each op.
namespace tachy::cpu {

using namespace kernels;
using detail::AroundAxis;
using detail::Layout;
using detail::OpCall;
using KernelPtr = std::unique_ptr<detail::Kernel>;

/// The addresses of an op's inputs, then of its outputs.
struct Operands {
  template <class T>
  T* at(size_t i) const {
    return static_cast<T*>(addresses[i]);
  }
  void* operator[](size_t i) const { return addresses[i]; }

  void* const* addresses;
};

/// A kernel that calls `function(Operands, workspace)`.
template <class Function>
KernelPtr make_kernel(size_t workspace_bytes, Function function, std::string_view algorithm = {}) {
  struct Bound final : detail::Kernel {
    Bound(size_t b, Function f, std::string_view n) : bytes(b), function(std::move(f)), name(n) {}
    void run(void* const* operands, void* workspace) override { function(Operands{operands}, workspace); }
    size_t workspace_bytes() const override { return bytes; }
    std::string_view algorithm() const override { return name; }

    size_t bytes;
    Function function;
    std::string_view name;
  };
  return std::make_unique<Bound>(workspace_bytes, std::move(function), algorithm);
}

/// A kernel without workspace that calls `function(Operands)`.
template <class Function>
KernelPtr make_kernel(Function function) {
  return make_kernel(
      0, [function = std::move(function)](Operands x, void* /*workspace*/) mutable { function(x); });
}

/// The layouts of a call's inputs, then of its outputs.
std::vector<Layout> operand_layouts(const OpCall& call);

/// Wraps a kernel that needs its operands in the `wanted` layouts. Each operand whose layout differs is
/// copied through the workspace.
KernelPtr staged(const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel);
/// staged(), for a kernel that needs every operand dense and of its compute_type().
KernelPtr staged_dense(const OpCall& call, KernelPtr kernel);

/// A staged_dense() kernel that calls `function(Operands, T())`, where T is the first input's compute type.
template <class Function>
KernelPtr make_dense_kernel(const OpCall& call, const Function& function) {
  const auto make = [&]<class T>(T) { return make_kernel([function](Operands x) { function(x, T()); }); };
  return staged_dense(call, with_compute_type(call.inputs.front().dtype, make));
}

/// Runs a program's steps in order, or, if they have two lanes and that proves faster, on two threads.
std::unique_ptr<detail::Executable> link_steps(std::vector<detail::Step> steps);

KernelPtr bind_elementwise(const OpCall& call);
/// For norm and norm_grad per channel.
KernelPtr bind_batch_norm(const OpCall& call);
/// False for a softmax or log_softmax that is not on rows of float32.
bool fits_softmax_kernels(const OpCall& call);

// The ops that have a kernel here: bind_NAME() makes that of ops::NAME.
// clang-format off
#define TACHY_CPU_OPS(X) \
  TACHY_PRIMITIVES(X) X(mean) X(mean_square) X(take) X(one_hot) X(unslice) X(norm) X(norm_grad) \
  X(channel_moments) X(avg_pool2d) X(avg_unpool2d) X(argsort) X(softmax) X(log_softmax)
// clang-format on

#define TACHY_DECLARE(name) KernelPtr bind_##name(const OpCall& call);
TACHY_CPU_OPS(TACHY_DECLARE)
#undef TACHY_DECLARE

}  // namespace tachy::cpu
