#pragma once

#include "casters.h"

namespace tachy::python {

/// A list of tensors or a dict of them by name, such as a network's parameters or their gradients.
struct TensorGroup {
  /// Other tensors in the same kind of container.
  TensorGroup with(std::vector<Tensor> others) const { return {std::move(others), names}; }
  /// The tensors in the order of `other`. Dicts are matched by name, and a list is taken as it is.
  std::vector<Tensor> in_order_of(const TensorGroup& other, std::string_view caller) const;

  std::vector<Tensor> tensors;
  /// Empty for a list.
  std::optional<std::vector<std::string>> names = {};
};

/// As an argument, it takes no arrays: they would be copied, and a write would be lost.
struct WrittenGroup : TensorGroup {};

TACHY_CONVERT(TensorGroup,
              "collections.abc.Iterable[tachy.typing.TensorLike] | "
              "collections.abc.Mapping[str, tachy.typing.TensorLike]",
              "typing.Any");
TACHY_CONVERT(
    WrittenGroup,
    "collections.abc.Iterable[tachy._core.Tensor] | collections.abc.Mapping[str, tachy._core.Tensor]",
    "typing.Any");

}  // namespace tachy::python
