#pragma once

#include <tachy/check/op_table.h>

// What a row of the table is run on.
namespace tachy::check {

using Tensors = std::vector<Tensor>;

enum class Storage : uint8_t { dense, reversed_axes, spaced };

/// Values that float32 holds exactly.
std::vector<Array> draw(const OpCase& op, uint64_t seed);
Tensors tensors_of(const OpCase& op, const std::vector<Array>& arrays, DType dtype,
                   Storage storage = Storage::dense, Device device = {});

/// A number that depends on every element, and not linearly, so that a linear op has a second derivative too.
Tensor score(const Tensor& y);
Tensors floating(const Tensors& inputs);
bool is_differentiable(const OpCase& op);

}  // namespace tachy::check
