#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <tachy/core/detail/backend.h>
#include <tachy/core/ops/schema.h>
#include <tachy/kernels/common/elements.h>

// Helpers for writing CPU kernels. binders.cpp lists the ops that have one.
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

/// Whether bind_kernel() has a kernel for the call.
bool can_bind(const OpCall& call);
KernelPtr bind_kernel(const OpCall& call);

KernelPtr bind_elementwise(const OpCall& call);
KernelPtr bind_conv2d(const OpCall& call);
/// For norm and norm_grad per channel.
KernelPtr bind_batch_norm(const OpCall& call);

}  // namespace tachy::cpu
