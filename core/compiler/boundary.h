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
  void add_captured(const Tensor& tensor) { captured_.push_back(tensor); }
  void add_argument(size_t position) { positions_.push_back(position); }

  /// `captured` is all the memory that the program captured. It allocates nothing once it has seen such a
  /// call.
  void check(std::span<const Tensor> arguments, const StorageSet& captured);

  /// Tells the results of a call what they came from, in place of a history.
  void label(std::span<const Tensor> results, std::span<const Tensor> arguments, const StorageSet& captured);

 private:
  /// What the results of a call may depend on: `captured`, and the parameters behind its arguments.
  const std::shared_ptr<const StorageSet>& sources(std::span<const Tensor> arguments,
                                                   const StorageSet& captured);
  /// Whether the argument at that position is, or may have come from, what is differentiated against.
  bool leads_to_wanted(std::span<const Tensor> arguments, size_t position) const;

  std::vector<Tensor> captured_;
  std::vector<size_t> positions_;
  StorageSet found_;
  std::shared_ptr<const StorageSet> sources_;
};

}  // namespace tachy::detail
