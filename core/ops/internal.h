#pragma once

#include <tachy/core/ops/schema.h>
#include <tachy/core/tensor.h>

// Ops that the library needs and users do not.
namespace tachy::detail {

/// Throws, naming `op`, unless `index` is int64.
void check_index_type(std::string_view op, const Tensor& index);

/// The tensor converted, or the number as a scalar.
Tensor as_tensor(const Operand& x, DType dtype, Device device);
/// A dense copy of type `dtype`.
Tensor convert(const Tensor& x, DType dtype);
/// Copies `source` into `target`. Their shapes must be equal, and the memory must not overlap.
void copy_into(const Tensor& target, const Tensor& source);
/// Inside compile(): a copy of a CPU tensor that is taken to be on a GPU.
Tensor send_in_recording(const Tensor& x, Device device);
/// Whether Precision::bf16 applies to ops on `x`.
bool mixes_precision(const Tensor& x);
/// `x` itself; or as float32 if it holds integers, or bfloat16 that mixes_precision().
Tensor as_floating(const Tensor& x);
/// The type that as_floating() gives.
DType floating_type(const Tensor& x);
/// `x` in a type that keeps its digits through a subtraction: float64 for int64, and otherwise at least
/// float32.
Tensor as_precise(const Tensor& x);
/// `epsilon`, raised if need be so that 1 / sqrt(epsilon) fits `dtype` with room to spare.
double usable_epsilon(double epsilon, DType dtype);

/// a * b, where 0 times an infinity is 0.
Tensor mul_or_zero(const Operand& a, const Operand& b);
/// a - b, where infinity less infinity is 0. Two negative infinities still give NaN.
Tensor sub_or_zero(const Operand& a, const Operand& b);

/// `x` less its mean, which is exactly 0 for a constant.
Tensor centred(const Tensor& x, const Axes& axes);
/// The sum of the squares over `divisor`, as `dtype`. It is computed in float64, where the square of any
/// float32 fits.
Tensor mean_square(const Tensor& x, const Axes& axes, bool keep_axes, double divisor, DType dtype);
/// The square root, with a gradient of 0 at 0.
Tensor safe_sqrt(const Tensor& x);
/// The square root of mean_square(), as float64. The squares of float64 values need not fit.
Tensor root_mean_square(const Tensor& x, const Axes& axes, bool keep_axes, double divisor);

/// mean_over_ranks(), with the weight_of_rank() of an earlier time.
Tensor weighted_over_ranks(const Tensor& x, double weight);

/// -log_softmax(logits) at each row's label.
Tensor cross_entropy_of_rows(const Tensor& logits, const Tensor& labels);

/// Some of `images`, each shifted with reflection padding and perhaps flipped. Each row of `plan`,
/// which is int64, holds an image's index, the rows down and the columns across, and 1 to flip it.
Tensor crop_and_flip(const Tensor& images, const Tensor& plan);

/// One step of Adam on `parameter` and its moments, in place. `step` is an int64 scalar that counts this
/// step, and `learning_rate` a float64 scalar.
void adam_update(const AdamAttrs& attrs, const Tensor& step, const Tensor& learning_rate,
                 const Tensor& gradient, const Tensor& parameter, const Tensor& first_moment,
                 const Tensor& second_moment);
/// One step of SGD, likewise. Without momentum `velocity` is undefined.
void sgd_update(const SgdAttrs& attrs, const Tensor& step, const Tensor& learning_rate,
                const Tensor& gradient, const Tensor& parameter, const Tensor& velocity);

}  // namespace tachy::detail
