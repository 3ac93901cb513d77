#pragma once

#include <set>
#include <span>
#include <unordered_set>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {

/// Finds what a value that a program computes may depend on. While the answer stays the same, so does its
/// set.
class SourceFinder {
 public:
  /// `captured`, and the parameters that the arguments came from.
  const std::shared_ptr<const StorageSet>& find(std::span<const Tensor> arguments,
                                                const StorageSet& captured);

 private:
  StorageSet found_;
  std::shared_ptr<const StorageSet> latest_;
};

/// An argument or a captured tensor that the function writes with set_item(), which in eager code has a
/// gradient.
struct OuterWrite {
  /// The argument at `position` if `target` is undefined.
  Tensor target;
  size_t position = 0;
  /// The other arguments and the captured memory that the values came from.
  std::vector<size_t> from_arguments = {};
  StorageSet from_captured = {};
  SourceFinder sources = {};
};

/// Gradients inside a compiled function stop at its arguments. This rejects a call in which eager code would
/// have differentiated through an argument, so that no gradient silently lacks a term.
class GradientBoundary {
 public:
  /// Registers a tensor that the function differentiates against: a captured one, or an argument.
  void add_captured(const Tensor& tensor);
  void add_argument(size_t position) { positions_.insert(position); }
  /// Registers a captured tensor that a backward pass has come to, which may be written between calls.
  void add_reached(const Tensor& tensor) { reached_.push_back(tensor); }
  /// Lets an argument have any history, because no backward pass comes to it.
  void exempt_argument(size_t position) { exempt_.insert(position); }
  void add_write(OuterWrite write) { writes_.push_back(std::move(write)); }

  /// Throws if an argument or a reached tensor depends on one that is differentiated against. `captured` is
  /// all the memory that the program captured. Only the first call allocates.
  void check(std::span<const Tensor> arguments, const StorageSet& captured);

  /// Sets TensorImpl::sources of the results of a call, which have no history.
  void label(std::span<const Tensor> results, std::span<const Tensor> arguments, const StorageSet& captured);
  /// Has a later gradient through what the call wrote fail, as one through its results does.
  void label_writes(std::span<const Tensor> arguments);

 private:
  /// Whether the argument at that position is, or may have been computed from, another registered tensor.
  bool depends_on_wrt(std::span<const Tensor> arguments, size_t position) const;
  /// Whether the tensor may have been computed from one that is differentiated against.
  bool comes_from_wrt(const TensorImpl& impl, std::span<const Tensor> arguments) const;

  std::vector<Tensor> captured_;
  std::unordered_set<const TensorImpl*> captured_impls_;
  std::set<size_t> positions_;
  /// Scratch space of check(): the registered arguments of the current call, sorted.
  std::vector<const TensorImpl*> argument_impls_;
  std::vector<Tensor> reached_;
  std::set<size_t> exempt_;
  SourceFinder result_sources_;
  std::vector<OuterWrite> writes_;
  /// Scratch space of label_writes().
  std::vector<Tensor> written_from_;
};

}  // namespace tachy::detail
