#pragma once

#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include <tachy/core/tensor.h>

// Ops on tensors. Shapes broadcast as in NumPy, a negative axis counts from the end, and NaN propagates.
// Every op with a floating-point result can be differentiated any number of times.
namespace tachy {

// New tensors.

Tensor zeros(const Shape& shape, DType dtype = DType::float32, Device device = {});
Tensor ones(const Shape& shape, DType dtype = DType::float32, Device device = {});
Tensor full(const Shape& shape, const Operand& value, DType dtype = DType::float32, Device device = {});
/// Zeros or ones with the shape, type and device of `x`.
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);
/// 0, 1, ..., count - 1.
Tensor arange(int64_t count, DType dtype = DType::int64, Device device = {});
/// `count` evenly spaced values, both ends included.
Tensor linspace(double first, double last, int64_t count, DType dtype = DType::float32, Device device = {});
/// The identity matrix.
Tensor eye(int64_t size, DType dtype = DType::float32, Device device = {});
/// A contiguous copy in new memory. Gradients flow through it; detach() it for an independent tensor.
Tensor clone(const Tensor& x);

// Arithmetic.

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Integers divide as float32.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
/// Python's a // b and a % b: the quotient rounds down, and the remainder has the sign of `b`.
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
/// Short for `a = a + b`: it rebinds the handle and overwrites no memory. It throws for a module's parameter,
/// which it would leave unchanged; use assign().
Tensor& operator+=(Tensor& a, const Operand& b);
Tensor& operator-=(Tensor& a, const Operand& b);
Tensor& operator*=(Tensor& a, const Operand& b);
Tensor& operator/=(Tensor& a, const Operand& b);
/// Integers give an exact int64, unless the exponent is a negative number. As in NumPy, a negative element
/// of an integer tensor of exponents is an error, where the result would be a fraction.
Tensor pow(const Operand& base, const Operand& exponent);
/// At a tie each side gets half of the gradient.
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
/// Where `x` equals a bound, `x` gets all of the gradient.
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high);
/// from + weight * (to - from), in floating point. A weight of 0 or 1 gives that end exactly.
Tensor lerp(const Operand& from, const Operand& to, const Operand& weight);

// Comparisons and logic give bool tensors. Any nonzero number counts as true. An integer is not rounded to
// float32 or bfloat16 for a comparison.

Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor operator&&(const Tensor& a, const Tensor& b);
Tensor operator||(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);
/// `a` where the condition holds, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

// Elementwise functions. Those with real results promote integers to float32.

/// The gradient at 0 is 0, as it is for relu.
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Rounds half to even.
Tensor round(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sigmoid(const Tensor& x);
/// log(1 + exp(x)), without overflow.
Tensor softplus(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
Tensor elu(const Tensor& x);
Tensor silu(const Tensor& x);
/// The exact GELU, computed with erf and not the tanh approximation.
Tensor gelu(const Tensor& x);

// Reductions. With `keep_axes` the reduced axes stay, with size 1. Means, variances and norms do not overflow
// in their intermediate sums and squares.

/// Integers and bools sum as int64.
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
/// Tied elements share the gradient equally.
Tensor max(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
Tensor min(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
Tensor any(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
Tensor all(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
/// Divides by the count minus `correction`; the default is PyTorch's, and 0 is NumPy's.
Tensor variance(const Tensor& x, const Axes& axes = {}, bool keep_axes = false, int correction = 1);
/// The square root of variance(). Its gradient is 0 where the variance is 0.
Tensor stddev(const Tensor& x, const Axes& axes = {}, bool keep_axes = false, int correction = 1);
/// The Euclidean norm. Its gradient is 0 where the norm is 0.
Tensor norm(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
Tensor logsumexp(const Tensor& x, const Axes& axes = {}, bool keep_axes = false);
/// The index of the first maximum, or of the first NaN.
Tensor argmax(const Tensor& x, int axis = -1, bool keep_axes = false);
Tensor argmin(const Tensor& x, int axis = -1, bool keep_axes = false);
Tensor cumsum(const Tensor& x, int axis = -1);
Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);

// Sorting is ascending and stable, with NaN last.

Tensor sort(const Tensor& x, int axis = -1);
/// The indices that sort `x`.
Tensor argsort(const Tensor& x, int axis = -1);
/// The `k` greatest values and their indices, greatest first. Of equal values the first comes first.
std::pair<Tensor, Tensor> topk(const Tensor& x, int64_t k, int axis = -1);

// Norms over the last axis. `weight` and `bias` are vectors of that size, and either may be undefined.

/// (x - mean) / sqrt(variance + epsilon) * weight + bias, with the biased variance.
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon = 1e-5);
/// x / sqrt(mean(x * x) + epsilon) * weight.
Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon = 1e-6);

/// The matrix product as in NumPy: a vector acts as a row or a column, and leading axes are a batch.
Tensor matmul(const Tensor& a, const Tensor& b);
/// A sum of products in NumPy's notation, such as "bij,bjk->bik".
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);
template <std::same_as<Tensor>... Rest>
Tensor einsum(std::string_view equation, const Tensor& first, const Rest&... rest) {
  return einsum(equation, std::vector<Tensor>{first, rest...});
}
/// Scaled dot-product attention on [batch, heads, length, size], as in PyTorch. A bool `mask` is true where a
/// query may attend to a key, and a floating-point one is added to the scores.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal = false,
                 const Tensor& mask = {});

// Views share memory with `x`.

/// One size may be -1, to be inferred. The result is a copy if the strides allow no view.
Tensor reshape(Tensor x, const Shape& shape);
/// Merges the axes from `first_axis` on.
Tensor flatten(Tensor x, int first_axis = 0);
Tensor transpose(Tensor x, int axis0 = -2, int axis1 = -1);
/// Axis i of the result is axis order[i] of `x`.
Tensor permute(Tensor x, const Shape& order);
Tensor squeeze(Tensor x, int axis);
Tensor unsqueeze(Tensor x, int axis);
Tensor broadcast_to(Tensor x, const Shape& shape);
/// Python's x[start:stop:step] along `axis`, with a positive step.
Tensor slice(Tensor x, int axis, int64_t start, int64_t stop = std::numeric_limits<int64_t>::max(),
             int64_t step = 1);
/// Consecutive pieces of the given sizes, which must cover the axis.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis);
/// Each entry along `axis`, without that axis: the reverse of stack().
std::vector<Tensor> unbind(const Tensor& x, int axis = 0);

// Joining and indexing. Indices are int64, from 0 to size - 1; any other is an error.

Tensor concatenate(const std::vector<Tensor>& parts, int axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);
/// For axis 1, result[i][j] = x[i][index[i][j]]. The other sizes of `index` must equal those of `x`.
Tensor gather(const Tensor& x, int axis, const Tensor& index);
/// The reverse of gather(): a copy of `x` with each of `values` added at its index.
Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values);
/// Selects entries along `axis`, like PyTorch's index_select(): for axis 0, result[i] = x[index[i]]. The
/// shape of `index` replaces that axis.
Tensor take(const Tensor& x, const Tensor& index, int axis = 0);
/// Overwrites the entries of `x` that take() would read: for axis 0, x[index[i]] = values[i]. As in assign(),
/// the values are broadcast and converted, and no gradient flows. Of repeated indices the last wins.
void put(Tensor x, const Tensor& index, const Operand& values, int axis = 0);
/// A copy with the order along `axis` reversed.
Tensor flip(const Tensor& x, int axis);
/// NumPy's modes. `reflect` mirrors about the edge, `edge` repeats it, and `wrap` continues from the other
/// end.
enum class PadMode : uint8_t { constant, reflect, edge, wrap };
/// Also takes PyTorch's names "replicate" and "circular".
PadMode parse_pad_mode(std::string_view name);
/// `widths` has a (before, after) for each axis.
Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
           PadMode mode = PadMode::constant, const Operand& value = 0);
/// Adds a last axis of size `count`, with 1 at each index.
Tensor one_hot(const Tensor& index, int64_t count, DType dtype = DType::float32);

}  // namespace tachy
