#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <tachy/core/detail/backend.h>

// What the CPU's kernels are made with, and the function that binds each.
namespace tachy::cpu {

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

/// A kernel without workspace that calls `function(Operands)`.
template <class Function>
KernelPtr make_kernel(Function function, std::string_view algorithm = {}) {
  struct Bound final : detail::Kernel {
    Bound(Function f, std::string_view n) : function(std::move(f)), name(n) {}
    void run(void* const* operands, void* /*workspace*/) override { function(Operands{operands}); }
    std::string_view algorithm() const override { return name; }

    Function function;
    std::string_view name;
  };
  return std::make_unique<Bound>(std::move(function), algorithm);
}

/// Gives `kernel`, which has no workspace, the operands that it was written for: `wanted` are the layouts of
/// the inputs, then the outputs, and each that differs from the call's goes through a copy in the workspace.
KernelPtr staged(const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel);
/// For a kernel that wants every operand dense and of its compute_type().
KernelPtr staged_dense(const OpCall& call, KernelPtr kernel);

/// A shape as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, int64_t axis);

  int64_t outer = 1;
  int64_t size;
  int64_t inner = 1;
};

KernelPtr bind_elementwise(const OpCall& call);

// X(name): the op of that name is bound by bind_name().
// clang-format off
#define TACHY_CPU_OPS(X) \
  X(adam_update) X(argmax) X(argmin) X(concatenate) X(cumsum) X(fill) X(gather) X(host_kernel) X(integers) \
  X(matmul) X(max) X(min) X(normal) X(one_hot) X(range) X(scatter_add) X(split_state) X(sum) X(take) \
  X(uniform) X(unslice)
// clang-format on

#define TACHY_DECLARE(name) KernelPtr bind_##name(const OpCall& call);
TACHY_CPU_OPS(TACHY_DECLARE)
#undef TACHY_DECLARE

}  // namespace tachy::cpu
