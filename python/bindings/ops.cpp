// The ops of core/ops.h. Most that start with a tensor are also methods of tachy.Tensor.

#include <limits>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>

#include "float64_rule.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using OptionalTensor = std::optional<Tensor>;

nb::class_<TensorObject> tensor_type(nb::module_& module) {
  return nb::borrow<nb::class_<TensorObject>>(module.attr("Tensor"));
}

/// Binds an op as a function whose first argument is `x`, and as a method.
template <class Result, class... Args, class... Extra>
void def_both(nb::module_& module, const char* name, Result (*function)(Args...), const char* doc,
              const Extra&... extra) {
  module.def(name, op(function), "x"_a, extra..., doc);
  tensor_type(module).def(name, op(function), extra..., doc);
}

/// The arguments of `x.reshape(2, 3)` or `x.reshape((2, 3))`.
Shape shape_of_arguments(const nb::args& sizes) {
  return Convert<Shape>::from(sizes.size() == 1 ? sizes[0] : nb::handle(sizes));
}

/// As in NumPy, an axis of None stands for the flattened tensor.
template <Tensor (*kFunction)(const Tensor&, int, bool)>
Tensor index_of_extreme(const Tensor& x, std::optional<int> axis, bool keep_axes) {
  if (axis) return kFunction(x, *axis, keep_axes);
  const Tensor found = kFunction(flatten(x), 0, false);
  return keep_axes ? reshape(found, std::vector<int64_t>(x.rank(), 1)) : found;
}

Tensor clamp_between(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  if (low && high) return clamp(x, *low, *high);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_floating(x.dtype())) return clamp(x, low.value_or(-kInfinity), high.value_or(kInfinity));
  return low ? maximum(x, *low) : minimum(x, high.value_or(x));
}

Tensor pad_by_pairs(const Tensor& x, const std::vector<Shape>& widths, const std::string& mode,
                    const Operand& value) {
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (const Shape& width : widths) {
    if (width.rank() != 2)
      detail::refuse("pad: each width must be (before, after), not {}", to_string(width));
    pairs.emplace_back(width[0], width[1]);
  }
  return pad(x, pairs, parse_pad_mode(mode), value);
}

void bind_creation(nb::module_& m) {
  const auto dtype = "dtype"_a = DType::float32;
  const auto device = "device"_a = nb::none();
  m.def("zeros", zeros, "shape"_a, dtype, device, "A new tensor of zeros.");
  m.def("ones", ones, "shape"_a, dtype, device, "A new tensor of ones.");
  m.def("full", full, "shape"_a, "value"_a, dtype, device, "A new tensor with `value` in every element.");
  m.def("zeros_like", op(zeros_like), "x"_a, "Zeros with the shape, type and device of `x`.");
  m.def("ones_like", op(ones_like), "x"_a, "Ones with the shape, type and device of `x`.");
  m.def("arange", arange, "count"_a, "dtype"_a = DType::int64, device, "0, 1, ..., count - 1.");
  m.def("linspace", linspace, "first"_a, "last"_a, "count"_a, dtype, device,
        "`count` evenly spaced values, both ends included.");
  m.def("eye", eye, "size"_a, dtype, device, "The identity matrix.");
  def_both(m, "clone", clone, "A contiguous copy in new memory. Gradients flow through it.");
  def_both(m, "detach", detach, "A view without history: a constant to grad().");
}

void bind_elementwise(nb::module_& m) {
  struct Unary {
    const char* name;
    Tensor (*function)(const Tensor&);
    const char* doc;
  };
  for (const auto& [name, function, doc] : std::initializer_list<Unary>{
           {"abs", abs, "The absolute value. Its gradient at 0 is 0."},
           {"sign", sign, "-1, 0 or 1, by the sign of each element."},
           {"floor", floor, "Rounds down."},
           {"ceil", ceil, "Rounds up."},
           {"round", round, "Rounds to the nearest integer, and a half to the even one."},
           {"square", square, "x * x."},
           {"sqrt", sqrt, "The square root."},
           {"rsqrt", rsqrt, "1 / sqrt(x)."},
           {"exp", exp, "The exponential."},
           {"expm1", expm1, "exp(x) - 1, precise near 0."},
           {"log", log, "The natural logarithm."},
           {"log1p", log1p, "log(1 + x), precise near 0."},
           {"sin", sin, "The sine."},
           {"cos", cos, "The cosine."},
           {"tanh", tanh, "The hyperbolic tangent."},
           {"atanh", atanh, "The inverse of tanh."},
           {"erf", erf, "The error function."},
           {"sigmoid", sigmoid, "1 / (1 + exp(-x))."},
           {"softplus", softplus, "log(1 + exp(x)), without overflow."},
           {"relu", relu, "maximum(x, 0). Its gradient at 0 is 0."},
           {"elu", elu, "x where it is positive, and exp(x) - 1 elsewhere."},
           {"silu", silu, "x * sigmoid(x)."},
           {"gelu", gelu, "The exact GELU, computed with erf and not the tanh approximation."},
           {"isnan", isnan, "Whether each element is NaN."},
           {"isfinite", isfinite, "Whether each element is neither infinite nor NaN."},
       }) {
    def_both(m, name, function, doc);
  }
  def_both(m, "leaky_relu", leaky_relu, "x where it is positive, and slope * x elsewhere.", "slope"_a = 0.01);
  def_both(m, "clamp", clamp_between,
           "Limits `x` to the bounds. Where it equals one, it gets all of the gradient.",
           "low"_a = nb::none(), "high"_a = nb::none());
  m.def("pow", op(pow), "base"_a, "exponent"_a, "base ** exponent.");
  tensor_type(m).def("pow", op(pow), "exponent"_a, "self ** exponent.");
  m.def("floor_divide", op(floor_divide), "a"_a, "b"_a,
        "a // b: the quotient, rounded down. An integer divided by 0 gives 0.");
  m.def("remainder", op(remainder), "a"_a, "b"_a, "a % b, which has the sign of `b`.");
  m.def("minimum", op(minimum), "a"_a, "b"_a,
        "The lesser of each pair. At a tie each gets half of the gradient.");
  m.def("maximum", op(maximum), "a"_a, "b"_a,
        "The greater of each pair. At a tie each gets half of the gradient.");
  m.def("lerp", op(lerp), "start"_a, "end"_a, "weight"_a, "start + weight * (end - start).");
  m.def("where", op(where), "condition"_a, "a"_a, "b"_a, "`a` where the condition holds, else `b`.");
}

void bind_reductions(nb::module_& m) {
  struct Reduction {
    const char* name;
    Tensor (*function)(const Tensor&, const Axes&, bool);
    const char* doc;
  };
  const auto all_axes = "axis"_a = nb::none();
  const auto last_axis = "axis"_a = -1;
  const auto keepdims = "keepdims"_a = false;
  for (const auto& [name, function, doc] : std::initializer_list<Reduction>{
           {"sum", sum, "The sum over the axes, by default all. Integers and bools sum as int64."},
           {"mean", mean, "The mean over the axes, by default all."},
           {"max", max, "The maximum over the axes, by default all. Tied elements share the gradient."},
           {"min", min, "The minimum over the axes, by default all. Tied elements share the gradient."},
           {"any", any, "Whether any element is nonzero, over the axes, by default all."},
           {"all", all, "Whether every element is nonzero, over the axes, by default all."},
           {"norm", norm, "The Euclidean norm over the axes, by default all."},
           {"logsumexp", logsumexp, "log(sum(exp(x))) over the axes, by default all, without overflow."},
       }) {
    def_both(m, name, function, doc, all_axes, keepdims);
  }
  def_both(m, "variance", variance,
           "The variance. It divides by the count minus `correction`, for which 1 is PyTorch's default and 0 "
           "NumPy's.",
           all_axes, keepdims, "correction"_a = 1);
  def_both(m, "stddev", stddev, "The square root of variance().", all_axes, keepdims, "correction"_a = 1);
  def_both(m, "argmax", index_of_extreme<argmax>,
           "The index of the first maximum along an axis, by default the last. None flattens `x` first.",
           last_axis, keepdims);
  def_both(m, "argmin", index_of_extreme<argmin>,
           "The index of the first minimum along an axis, by default the last. None flattens `x` first.",
           last_axis, keepdims);
  def_both(m, "cumsum", cumsum, "The cumulative sum along an axis, by default the last.", last_axis);
  def_both(m, "softmax", softmax, "exp(x), scaled to sum to 1 along an axis, by default the last.",
           last_axis);
  def_both(m, "log_softmax", log_softmax, "The logarithm of softmax(), without overflow.", last_axis);
}

void bind_sorting(nb::module_& m) {
  const auto axis = "axis"_a = -1;
  def_both(m, "sort", sort, "A sorted copy along an axis, by default the last: ascending, with NaN last.",
           axis);
  def_both(m, "argsort", argsort, "The indices that sort `x`. Equal values keep their order.", axis);
  def_both(
      m, "topk", topk,
      "(values, indices) of the `k` greatest elements along an axis, greatest first. NaN counts as greatest.",
      "k"_a, axis);
}

void bind_norms_and_products(nb::module_& m) {
  const auto weight = "weight"_a = nb::none();
  m.def("layer_norm",
        op(+[](const Tensor& x, const OptionalTensor& scale, const OptionalTensor& bias, double epsilon) {
          return layer_norm(x, scale.value_or(Tensor()), bias.value_or(Tensor()), epsilon);
        }),
        "x"_a, weight, "bias"_a = nb::none(), "epsilon"_a = 1e-5,
        "(x - mean) / sqrt(variance + epsilon) * weight + bias, over the last axis.");
  m.def("rms_norm", op(+[](const Tensor& x, const OptionalTensor& scale, double epsilon) {
          return rms_norm(x, scale.value_or(Tensor()), epsilon);
        }),
        "x"_a, weight, "epsilon"_a = 1e-6, "x / sqrt(mean(x * x) + epsilon) * weight, over the last axis.");
  m.def("matmul", op(matmul), "a"_a, "b"_a,
        "a @ b. A vector acts as a row or a column, and leading axes are a batch.");
  m.def(
      "einsum",
      [](const std::string& equation, const nb::args& operands) {
        std::vector<Tensor> tensors = Convert<std::vector<Tensor>>::from(operands);
        const Float64Rule rule(tensors);
        return rule.marked(einsum(equation, tensors));
      },
      "equation"_a, "operands"_a,
      nb::sig("def einsum(equation: str, *operands: tachy.typing.TensorLike) -> tachy._core.Tensor"),
      "A sum of products in NumPy's notation, such as \"bij,bjk->bik\". Integers give int64.");
  m.def("attention",
        op(+[](const Tensor& q, const Tensor& k, const Tensor& v, bool causal, const OptionalTensor& mask) {
          return attention(q, k, v, causal, mask.value_or(Tensor()));
        }),
        "q"_a, "k"_a, "v"_a, "causal"_a = false, "mask"_a = nb::none(),
        "Scaled dot-product attention on [batch, heads, length, size], as in PyTorch.\n\n"
        "A bool `mask` is true where a query may attend to a key, and a floating-point one is added to the "
        "scores. With `causal`, query i sees keys 0 to i. A query that sees no key gives zeros.");
}

void bind_views(nb::module_& m) {
  constexpr const char* kReshape =
      "A view with another shape, or a copy if the strides allow none. One size may be -1.";
  constexpr const char* kPermute = "A view whose axis i is axis order[i] of the tensor.";
  m.def("reshape", op(reshape), "x"_a, "shape"_a, kReshape);
  m.def("permute", op(permute), "x"_a, "order"_a, kPermute);
  tensor_type(m)
      .def("reshape", op(+[](Tensor x, const nb::args& shape) {
             return reshape(std::move(x), shape_of_arguments(shape));
           }),
           kReshape)
      .def("permute", op(+[](Tensor x, const nb::args& order) {
             return permute(std::move(x), shape_of_arguments(order));
           }),
           kPermute)
      .def_prop_ro("mT", op(+[](Tensor x) { return transpose(std::move(x)); }),
                   "A view with the last two axes swapped.")
      .def_prop_ro("T", op(+[](Tensor x) {
                     Shape order;
                     for (int axis = x.rank(); axis-- > 0;) order.push_back(axis);
                     return permute(std::move(x), order);
                   }),
                   "A view with the axes in reverse order.");
  def_both(m, "flatten", flatten, "Merges the axes from `first_axis` on.", "first_axis"_a = 0);
  def_both(m, "transpose", transpose, "A view with two axes swapped, by default the last two.",
           "axis0"_a = -2, "axis1"_a = -1);
  def_both(m, "squeeze", squeeze, "A view without an axis of size 1.", "axis"_a);
  def_both(m, "unsqueeze", unsqueeze, "A view with a new axis of size 1.", "axis"_a);
  def_both(m, "broadcast_to", broadcast_to, "A view that repeats the elements to fill `shape`.", "shape"_a);
  def_both(m, "split", split, "Views of consecutive pieces of the given sizes, which must cover the axis.",
           "sizes"_a, "axis"_a = 0);
  def_both(m, "unbind", unbind,
           "A view of each entry along `axis`, without that axis: the reverse of stack().", "axis"_a = 0);
  m.def("slice", op(+[](Tensor x, int axis, int64_t start, std::optional<int64_t> stop, int64_t step) {
          return slice(std::move(x), axis, start, stop.value_or(std::numeric_limits<int64_t>::max()), step);
        }),
        "x"_a, "axis"_a, "start"_a, "stop"_a = nb::none(), "step"_a = 1,
        "The view x[start:stop:step] along `axis`, with a positive step.");
}

void bind_joining(nb::module_& m) {
  m.def("concatenate", op(concatenate), "parts"_a, "axis"_a = 0, "Joins tensors along an axis.");
  m.def("stack", op(stack), "parts"_a, "axis"_a = 0, "Joins tensors of one shape along a new axis.");
  def_both(m, "gather", gather, "For axis 1, result[i][j] = x[i][index[i][j]].", "axis"_a, "index"_a);
  def_both(m, "scatter_add", scatter_add,
           "The reverse of gather(): a copy of `x` with each of `values` added at its index.", "axis"_a,
           "index"_a, "values"_a);
  def_both(m, "take", take, "Selects entries along `axis`: for axis 0, result[i] = x[index[i]].", "index"_a,
           "axis"_a = 0);
  def_both(m, "flip", flip, "A copy with the order along `axis` reversed.", "axis"_a);
  def_both(m, "pad", pad_by_pairs,
           "A copy with padding. `widths` has a (before, after) for each axis, and `mode` is NumPy's "
           "\"constant\", \"reflect\", \"edge\" or \"wrap\".",
           "widths"_a, "mode"_a = "constant", "value"_a = 0);
  m.def(
      "put",
      [](const TensorObject& x, const Tensor& index, const Operand& values, int axis) {
        put(x.tensor, index, values, axis);
      },
      "x"_a, "index"_a, "values"_a, "axis"_a = 0,
      "Overwrites the entries of `x` that take() would read. No gradient flows through it.");
  m.def("one_hot", one_hot, "index"_a, "count"_a, "dtype"_a = DType::float32,
        "Adds a last axis of size `count`, with 1 at each index.");
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_creation(module);
  bind_elementwise(module);
  bind_reductions(module);
  bind_sorting(module);
  bind_norms_and_products(module);
  bind_views(module);
  bind_joining(module);
}

}  // namespace tachy::python
