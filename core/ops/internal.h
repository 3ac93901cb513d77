#pragma once

#include <tachy/core/ops/schema.h>

// Ops and type rules that only the library uses.
namespace tachy::detail {

/// Throws, naming `op`, unless `index` is int64.
void check_index_type(std::string_view op, const Tensor& index);

/// A vector of indices along `axis`, repeated to give one for each element of `shape`.
Tensor index_of_each(Tensor index, int axis, const Shape& shape);
/// Throws, naming `caller`, if nothing but the handle `temporary` can reach its memory.
void check_write_is_kept(std::string_view caller, const Tensor& temporary);

/// Applies `fn` to the operands, after type promotion and broadcasting.
Tensor elementwise(Fn fn, std::initializer_list<Operand> operands);
/// The operand's tensor converted to `dtype`, or its number as a scalar on `device`.
Tensor as_tensor(const Operand& x, DType dtype, Device device);
/// A contiguous copy of type `dtype`.
Tensor convert(const Tensor& x, DType dtype);
/// Copies `source` into `target`. Their shapes must be equal, and the memory must not overlap.
void copy_into(const Tensor& target, const Tensor& source);
/// Inside compile(): records the copy of a CPU tensor to a GPU.
Tensor send_in_recording(const Tensor& x, Device device);
/// Whether Precision::bf16 applies to ops on `x`.
bool mixes_precision(const Tensor& x);
/// `x` itself, or a float32 copy if it holds integers, or bfloat16 under mixed precision.
Tensor as_floating(const Tensor& x);
/// The type that as_floating() gives.
DType floating_type(const Tensor& x);
/// `x` as float64 if it is int64, and otherwise as at least float32, so that a subtraction is precise.
Tensor as_precise(const Tensor& x);
/// The type for statistics of values of `dtype`: float64, or at least float32 for an ExportTarget that avoids
/// it.
DType statistics_type(DType dtype);

/// a * b, where 0 times an infinity is 0.
Tensor mul_or_zero(const Operand& a, const Operand& b);
/// a - b, where infinity minus infinity is 0. Two negative infinities still give NaN.
Tensor sub_or_zero(const Operand& a, const Operand& b);

/// `x` minus its mean. The result is exactly 0 for a constant.
Tensor centred(const Tensor& x, const Axes& axes);
/// The sum of the squares divided by `divisor`, accumulated in float64 and returned as `dtype`.
Tensor mean_square(const Tensor& x, const Axes& axes, bool keep_axes, double divisor, DType dtype);
/// The square root, with a gradient of 0 at 0.
Tensor safe_sqrt(const Tensor& x);
/// The square root of mean_square(), as statistics_type(). It scales values whose squares would overflow.
Tensor root_mean_square(const Tensor& x, const Axes& axes, bool keep_axes, double divisor);

/// mean_over_ranks() with a given weight for this rank, so that a gradient can use that of its forward pass.
Tensor weighted_over_ranks(const Tensor& x, double weight);

/// A selection of `images`, each shifted with reflection padding and perhaps flipped. Each row of `plan`,
/// which is int64, holds an image's index, the rows down and the columns across, and 1 to flip it.
Tensor crop_and_flip(const Tensor& images, const Tensor& plan);

/// Runs ops::adam_update or ops::sgd_update in place on `targets`: a parameter, then the optimiser's state
/// for it. `step` is an int64 scalar that counts this step, and `learning_rate` a float64 scalar.
void optimizer_step(const OpDef& op, const Attrs& attrs, const Tensor& step, const Tensor& learning_rate,
                    const Tensor& gradient, std::vector<Tensor> targets);

}  // namespace tachy::detail
