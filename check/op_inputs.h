#pragma once

#include <tachy/check/op_table.h>

// The inputs and the loss with which a row of the op table is tested.
namespace tachy::check {

enum class Storage : uint8_t { dense, reversed_axes, spaced };

/// Random inputs for `op`, with values that float32 holds exactly.
std::vector<Array> draw(const OpCase& op, uint64_t seed);
Tensors tensors_of(const OpCase& op, const std::vector<Array>& arrays, DType dtype,
                   Storage storage = Storage::dense, Device device = {});

/// A scalar loss that is nonlinear in every element, so that even a linear op has a second derivative.
Tensor score(const Tensor& y);
Tensors floating(const Tensors& inputs);
bool is_differentiable(const OpCase& op);

}  // namespace tachy::check
