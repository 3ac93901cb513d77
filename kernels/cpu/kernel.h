#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <tachy/core/detail/backend.h>
#include <tachy/core/ops/schema.h>
#include <tachy/kernels/common/elements.h>

// What the CPU's kernels are made with, and the function that binds each.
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

/// Gives `kernel` the operands that it was written for: `wanted` are the layouts of
/// the inputs, then the outputs, and each that differs from the call's goes through a copy in the workspace.
KernelPtr staged(const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel);
/// For a kernel that wants every operand dense and of its compute_type().
KernelPtr staged_dense(const OpCall& call, KernelPtr kernel);

KernelPtr bind_elementwise(const OpCall& call);

// The ops that have a kernel here: bind_NAME() makes that of ops::NAME.
// clang-format off
#define TACHY_CPU_OPS(X) \
  TACHY_PRIMITIVES(X) X(mean) X(mean_square) X(take) X(one_hot) X(unslice) X(whole_exponent) X(norm) X(norm_grad) \
  X(channel_moments) X(avg_pool2d) X(avg_unpool2d)
// clang-format on

#define TACHY_DECLARE(name) KernelPtr bind_##name(const OpCall& call);
TACHY_CPU_OPS(TACHY_DECLARE)
TACHY_DECLARE(batch_norm)
TACHY_DECLARE(batch_norm_grad)
#undef TACHY_DECLARE

}  // namespace tachy::cpu
