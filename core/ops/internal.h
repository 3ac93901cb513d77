#pragma once

#include <tachy/core/detail/op_attrs.h>
#include <tachy/core/tensor.h>

// Ops that the library needs and users do not.
namespace tachy::detail {

/// The tensor converted, or the number as a scalar.
Tensor as_tensor(const Operand& x, DType dtype, Device device);
/// A dense copy of type `dtype`.
Tensor convert(const Tensor& x, DType dtype);
/// Shapes must be equal, and the memory must not overlap.
void copy_into(const Tensor& target, const Tensor& source);
/// `x` itself, or as float32 if it holds integers.
Tensor as_floating(const Tensor& x);

/// One step of Adam on `parameter` and its moments, in place. `step` is an int64 scalar that counts this
/// step, and `learning_rate` a float64 scalar.
void adam_update(const AdamAttrs& attrs, const Tensor& step, const Tensor& learning_rate,
                 const Tensor& gradient, const Tensor& parameter, const Tensor& first_moment,
                 const Tensor& second_moment);

}  // namespace tachy::detail
