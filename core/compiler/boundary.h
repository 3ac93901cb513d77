#pragma once

#include <set>
#include <span>
#include <unordered_set>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {

/// Gradients inside a compiled function stop at its arguments. This rejects a call in which eager code would
/// have differentiated through an argument, so that no gradient silently lacks a term.
class GradientBoundary {
 public:
  /// Registers a tensor that the function differentiates against: a captured one, or an argument.
  void add_captured(const Tensor& tensor);
  void add_argument(size_t position) { positions_.insert(position); }

  /// Throws if an argument depends on a registered tensor. `captured` is all the memory that the program
  /// captured. Only the first call allocates.
  void check(std::span<const Tensor> arguments, const StorageSet& captured);

  /// Sets TensorImpl::sources of the results of a call, which have no history.
  void label(std::span<const Tensor> results, std::span<const Tensor> arguments, const StorageSet& captured);

 private:
  /// What the results of a call may depend on: `captured`, and the parameters that its arguments came from.
  const std::shared_ptr<const StorageSet>& sources(std::span<const Tensor> arguments,
                                                   const StorageSet& captured);
  /// Whether the argument at that position is, or may have been computed from, another registered tensor.
  bool depends_on_wrt(std::span<const Tensor> arguments, size_t position) const;

  std::vector<Tensor> captured_;
  std::unordered_set<const TensorImpl*> captured_impls_;
  std::set<size_t> positions_;
  /// Scratch space of check(): the registered arguments of the current call, sorted.
  std::vector<const TensorImpl*> argument_impls_;
  /// Scratch space of sources(), and its latest result.
  StorageSet found_;
  std::shared_ptr<const StorageSet> sources_;
};

}  // namespace tachy::detail
