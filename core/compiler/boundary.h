#pragma once

#include <span>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {

/// A program's gradients stop at its arguments. This refuses the calls in which eager code would have gone on
/// through one, so that no gradient is silently missing a part.
class GradientBoundary {
 public:
  /// What the function differentiates against: a tensor that it captured, or the argument at that position.
  void add_captured(const Tensor& tensor);
  void add_argument(size_t position) { positions_.push_back(position); }

  /// `captured` is all the memory that the program captured. It allocates nothing once it has seen such a
  /// call.
  void check(std::span<const Tensor> arguments, const StorageSet& captured);

  /// What the results of a call may depend on: `captured`, and the parameters behind its arguments.
  const std::shared_ptr<const StorageSet>& sources(std::span<const Tensor> arguments,
                                                   const StorageSet& captured);

 private:
  /// Calls `visit` on a real tensor and on those that it came from, back to the birth `oldest`.
  template <class Visit>
  void walk(const Tensor& tensor, uint64_t oldest, const Visit& visit);
  /// Whether the tensor is one of them or may have come from one, the argument at `except` left aside.
  bool is_wanted(const TensorImpl& impl, std::span<const Tensor> arguments, size_t except) const;

  /// Sorted by address.
  std::vector<std::shared_ptr<TensorImpl>> captured_;
  std::vector<size_t> positions_;
  std::vector<const TensorImpl*> pending_;
  StorageSet found_;
  std::shared_ptr<const StorageSet> sources_;
};

}  // namespace tachy::detail
