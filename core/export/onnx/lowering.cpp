// Each op of a trace as ONNX nodes.

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

#include <tachy/core/detail/fail.h>
#include <tachy/core/export/onnx/elementwise.h>
#include <tachy/core/export/onnx/lowering.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/ops/sort.h>
#include <tachy/core/ops/views.h>

namespace tachy::detail {
namespace {

using Ints = OnnxGraph::Ints;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The ops with a decomposition that Lowering maps to ONNX directly.
bool has_onnx_op(const OpCall& call) {
  const auto is = [&](const OpDef& op) { return &call.op == &op; };
  if (call.inputs.empty() || call.inputs[0].numel() == 0) return false;
  const bool is_float64 = call.inputs[0].dtype == DType::float64;
  if (is(ops::norm)) {  // ONNX's epsilon is a float32
    const auto& attrs = call.attrs.as<NormAttrs>();
    return (attrs.kind == NormKind::layer || attrs.kind == NormKind::frozen) && !is_float64 &&
           attrs.epsilon >= std::numeric_limits<float>::min();
  }
  return is(ops::mean) || is(ops::take) || is(ops::one_hot) || is(ops::whole_exponent) || is(ops::softmax) ||
         is(ops::avg_pool2d) || is(ops::argsort);
}

constexpr ExportTarget kOnnxTarget{.supports = has_onnx_op, .keeps_views = true};

/// The shape that two broadcast to.
SymShape broadcast_shapes(SymShape a, SymShape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t i = 1; i <= b.size(); ++i) {
    if (a[a.size() - i] == 1) a[a.size() - i] = b[b.size() - i];
  }
  return a;
}

Ints pair_of(Size2 size) { return {size.height, size.width}; }
Ints pads_of(Size2 size) { return {size.height, size.width, size.height, size.width}; }

OnnxGraph::Attributes pool_attributes(const Attrs& attrs) {
  const auto& [window, stride, padding] = attrs.as<PoolAttrs>();
  return {{"kernel_shape", pair_of(window)}, {"strides", pair_of(stride)}, {"pads", pads_of(padding)}};
}

class Lowering {
 public:
  Lowering(const Trace& trace, OnnxGraph& graph, const std::vector<OnnxValue>& inputs)
      : trace_(trace), nodes_(trace.nodes), g_(graph) {
    add_inputs(inputs);
    while (results_.size() < nodes_.size()) results_.push_back(lower(nodes_[results_.size()]));
  }

  /// Runtimes do not check the sizes of named axes, so each output depends on a check of those.
  OnnxValue output(int node) {
    const OnnxValue x = value(node, nodes_[node].dtype);
    if (!has_bad_batch_) return x;
    return g_.node("Reshape",
                   {x, g_.node("Add", {g_.node("Shape", {x}), onnx_zeros_unless(g_, *has_bad_batch_)})});
  }

 private:
  /// The result of a node, in its own shape and in `dtype`.
  OnnxValue value(int node, DType dtype) {
    if (results_[node].shape == nodes_[node].shape) return compact(node, dtype);
    const DType expanded = dtype == DType::bfloat16 ? DType::float32 : dtype;
    return onnx_convert(g_, g_.node("Expand", {compact(node, expanded), sizes(nodes_[node].shape)}), expanded,
                        dtype);
  }

  /// A node's result. Its shape broadcasts to the node's, so that Expand is used only where an op needs it.
  struct Result {
    OnnxValue value;
    SymShape shape;
  };

  void add_inputs(const std::vector<OnnxValue>& inputs) {
    struct BatchAxis {
      size_t input;
      int64_t axis;
      OnnxValue size;
    };
    std::vector<BatchAxis> axes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const SymShape& shape = nodes_[i].shape;
      const int64_t axis = std::ranges::find_if_not(shape, &SymNumber::is_fixed) - shape.begin();
      results_.push_back({inputs[i], shape});
      if (axis < std::ssize(shape))
        axes.push_back(
            {i, axis, g_.node("Gather", {g_.node("Shape", {inputs[i]}), scalar(axis, DType::int64)})});
    }
    if (axes.empty()) return;

    const OnnxValue one = scalar(1, DType::int64);
    const auto is_one = [&](OnnxValue size) { return g_.node("Equal", {size, one}); };
    const auto refuse_if = [&](OnnxValue condition) {
      has_bad_batch_ = has_bad_batch_ ? g_.node("Or", {*has_bad_batch_, condition}) : condition;
    };
    batch_ = axes[0].size;
    for (size_t i = 1; i < axes.size() && !trace_.broadcast_inputs.empty(); ++i)
      batch_ = g_.node("Where", {is_one(batch_), axes[i].size, batch_});
    for (const auto& [input, axis, size] : axes) {
      if (size == batch_) continue;
      OnnxValue fits = g_.node("Equal", {size, batch_});
      if (trace_.broadcast_inputs.contains(input)) {
        const OnnxValue rows = g_.node("Mod", {count_to({1, 0}), g_.node("Max", {size, one})});
        results_[input].value = g_.node("Gather", {inputs[input], rows}, {{"axis", axis}});
        fits = g_.node("Or", {fits, is_one(size)});
      }
      refuse_if(g_.node("Not", {fits}));
    }
    if (trace_.least_batch > 0)
      refuse_if(g_.node("Less", {batch_, scalar(trace_.least_batch, DType::int64)}));
  }

  // Numbers that may depend on the batch size.

  OnnxValue scalar(const SymNumber& number, DType dtype) {
    if (number.is_fixed()) return g_.scalar(number.offset, dtype);
    const DType exact = is_floating(dtype) ? DType::float64 : DType::int64;
    OnnxValue x = batch_;
    if (number.shift != 0) x = g_.node("Add", {x, g_.scalar(number.shift, DType::int64)});
    if (number.divisor != 1) x = g_.node("Div", {x, g_.scalar(number.divisor, DType::int64)});
    x = onnx_convert(g_, x, DType::int64, exact);
    if (number.slope != 1) x = g_.node("Mul", {x, g_.scalar(number.slope, exact)});
    if (number.offset != 0) x = g_.node("Add", {x, g_.scalar(number.offset, exact)});
    if (number.power != 1) x = g_.node("Pow", {x, g_.scalar(number.power, exact)});
    return onnx_convert(g_, x, exact, dtype);
  }

  OnnxValue sizes(const SymShape& shape) {
    if (std::ranges::all_of(shape, &SymNumber::is_fixed))
      return g_.integers(
          map_to_vector(shape, [](const SymNumber& x) { return static_cast<int64_t>(x.offset); }));
    if (shape.size() == 1) return g_.node("Unsqueeze", {scalar(shape[0], DType::int64), g_.integers({0})});
    return g_.node("Concat", map_to_vector(shape, [&](const SymNumber& x) { return sizes({x}); }),
                   {{"axis", 0}});
  }

  OnnxValue count_to(const SymNumber& count) {
    return g_.node("Range", {scalar(0, DType::int64), scalar(count, DType::int64), scalar(1, DType::int64)});
  }

  // Operands.

  OnnxValue compact(int node, DType dtype) {
    return onnx_convert(g_, results_[node].value, nodes_[node].dtype, dtype);
  }
  const TraceNode& source(const TraceNode& node, size_t i = 0) const { return nodes_[node.inputs[i]]; }
  OnnxValue operand(const TraceNode& node, size_t i = 0) {
    return value(node.inputs[i], source(node, i).dtype);
  }
  /// An operand in its arithmetic type.
  OnnxValue widened(const TraceNode& node, size_t i = 0) {
    return value(node.inputs[i], onnx_arithmetic_type(source(node, i).dtype));
  }
  /// The node's result, from a value of the arithmetic type of its first operand.
  OnnxValue narrowed(const TraceNode& node, OnnxValue x) {
    return onnx_convert(g_, x, onnx_arithmetic_type(source(node).dtype), node.dtype);
  }

  /// ONNX counts a negative index from the end. In tachy it is an error, so it is moved out of bounds.
  OnnxValue indices(const TraceNode& node, size_t i, const SymShape& shape) {
    const Result& given = results_[node.inputs[i]];
    const OnnxValue is_negative = g_.node("Less", {given.value, scalar(0, DType::int64)});
    const OnnxValue index = g_.node("Where", {is_negative, scalar(0x1p62, DType::int64), given.value});
    return given.shape == shape ? index : g_.node("Expand", {index, sizes(shape)});
  }
  OnnxValue indices(const TraceNode& node, size_t i) { return indices(node, i, source(node, i).shape); }

  OnnxValue reshape_to(OnnxValue x, SymShape shape) {
    if (std::ranges::count(shape, false, &SymNumber::is_fixed) > 1)
      return g_.node("Reshape", {x, sizes(shape)}, {{"allowzero", 1}});
    std::ranges::replace_if(
        shape, [](const SymNumber& size) { return !size.is_fixed(); }, -1);
    return g_.node("Reshape", {x, sizes(shape)});
  }

  OnnxValue transposed(OnnxValue x, const Ints& order) {
    return g_.node("Transpose", {x}, {{"perm", order}});
  }

  // Ops.

  Result lower(const TraceNode& node) {
    if (node.op->has(kElementwise)) return lower_elementwise(node);
    if (node.is(ops::broadcast_to)) return results_[node.inputs[0]];
    if (node.is(ops::matmul)) return lower_matmul(node);
    if (node.is(ops::fill)) {
      return {node.numbers.empty() ? g_.scalar(*node.attrs.as<FillAttrs>().integer, node.dtype)
                                   : scalar(node.numbers[0], node.dtype),
              {}};
    }
    using Rule = OnnxValue (Lowering::*)(const TraceNode&);
    static const std::map<const OpDef*, Rule> kRules{
        {&trace_ops::constant, &Lowering::lower_constant},
        {&trace_ops::positions, &Lowering::lower_positions},
        {&ops::range, &Lowering::lower_range},
        {&ops::reshape, &Lowering::lower_reshape},
        {&ops::permute, &Lowering::lower_permute},
        {&ops::slice, &Lowering::lower_slice},
        {&ops::concatenate, &Lowering::lower_concatenate},
        {&ops::gather, &Lowering::lower_lookup},
        {&ops::take, &Lowering::lower_lookup},
        {&ops::scatter_add, &Lowering::lower_scatter_add},
        {&ops::put, &Lowering::lower_put},
        {&ops::one_hot, &Lowering::lower_one_hot},
        {&ops::whole_exponent, &Lowering::lower_whole_exponent},
        {&ops::sum, &Lowering::lower_sum},
        {&ops::mean, &Lowering::lower_sum},
        {&ops::max, &Lowering::lower_extremum},
        {&ops::min, &Lowering::lower_extremum},
        {&ops::argmax, &Lowering::lower_arg_extremum},
        {&ops::argmin, &Lowering::lower_arg_extremum},
        {&ops::cumsum, &Lowering::lower_cumsum},
        {&ops::argsort, &Lowering::lower_argsort},
        {&ops::softmax, &Lowering::lower_softmax},
        {&ops::norm, &Lowering::lower_norm},
        {&ops::conv2d, &Lowering::lower_conv},
        {&ops::conv2d_input_grad, &Lowering::lower_conv},
        {&ops::conv2d_weight_grad, &Lowering::lower_conv_weight_grad},
        {&ops::max_pool_index, &Lowering::lower_max_pool_index},
        {&ops::avg_pool2d, &Lowering::lower_avg_pool}};
    const auto rule = kRules.find(node.op);
    if (rule == kRules.end()) refuse("export_onnx: ONNX has no op for {}", node.op->name);
    return {(this->*rule->second)(node), node.shape};
  }

  Result lower_elementwise(const TraceNode& node) {
    const Fn fn = node.attrs.as<Formula>().terms.front().fn;
    const DType given = nodes_[node.inputs.back()].dtype;
    const bool is_logic = given == DType::boolean && (fn == Fn::minimum || fn == Fn::maximum);
    const DType dtype = is_logic ? given : fn == Fn::copy ? node.dtype : onnx_arithmetic_type(given);
    SymShape shape;
    std::vector<OnnxValue> operands;
    for (const int input : node.inputs) {
      shape = broadcast_shapes(shape, results_[input].shape);
      operands.push_back(compact(input, fn == Fn::where && operands.empty() ? DType::boolean : dtype));
    }
    if (is_logic) return {g_.node(fn == Fn::minimum ? "And" : "Or", operands), shape};
    if (fn == Fn::pow && dtype == DType::int64) {
      if (const SymNumber* exponent = trace_.number_in(node.inputs[1]);
          exponent != nullptr && exponent->is_fixed())
        return {onnx_integer_power(g_, operands[0], static_cast<uint64_t>(exponent->offset)), shape};
    }
    const OnnxValue result = onnx_function(g_, fn, operands, dtype);
    const bool compares = node.dtype == DType::boolean && info(fn).arity == 2;
    return {compares ? result : onnx_convert(g_, result, dtype, node.dtype), shape};
  }

  Result lower_matmul(const TraceNode& node) {
    const DType dtype = onnx_arithmetic_type(node.dtype);
    // Shape inference and runtimes mishandle an inner size of 0.
    if (source(node).shape.back() == 0) return {scalar(0, node.dtype), {}};
    if (const TraceNode& right = source(node, 1);
        right.is(ops::permute) && right.attrs == PermuteAttrs{{1, 0}})
      return {narrowed(node, g_.node("Gemm", {widened(node), widened(right)}, {{"transB", 1}})), node.shape};
    // MatMul broadcasts the batch axes itself.
    SymShape shape(node.shape.end() - 2, node.shape.end());
    std::vector<OnnxValue> factors;
    for (const int input : node.inputs) {
      const SymShape& whole = nodes_[input].shape;
      const SymShape& held = results_[input].shape;
      const bool has_matrices = held.size() >= 2 && std::equal(held.end() - 2, held.end(), whole.end() - 2);
      factors.push_back(has_matrices ? compact(input, dtype) : value(input, dtype));
      shape = broadcast_shapes(shape, has_matrices ? held : whole);
      std::copy(node.shape.end() - 2, node.shape.end(), shape.end() - 2);
    }
    return {narrowed(node, g_.node("MatMul", factors)), shape};
  }

  OnnxValue lower_constant(const TraceNode& node) { return g_.constant(node.tensor); }

  OnnxValue lower_positions(const TraceNode& node) {
    OnnxValue x = scalar(node.numbers[0], DType::int64);
    for (size_t axis = 0; axis < node.shape.size(); ++axis) {
      const OnnxValue steps =
          g_.node("Mul", {count_to(node.shape[axis]), scalar(node.numbers[axis + 1], DType::int64)});
      x = g_.node("Add", {g_.node("Unsqueeze", {x, g_.integers({static_cast<int64_t>(axis)})}), steps});
    }
    return x;
  }

  OnnxValue lower_range(const TraceNode& node) {
    const OnnxValue count = count_to(node.shape[0]);
    if (node.numbers[0] == 0 && node.numbers[1] == 1)
      return onnx_convert(g_, count, DType::int64, node.dtype);
    const OnnxValue steps =
        g_.node("Mul", {g_.cast(count, "float64"), scalar(node.numbers[1], DType::float64)});
    return onnx_convert(g_, g_.node("Add", {steps, scalar(node.numbers[0], DType::float64)}), DType::float64,
                        node.dtype);
  }

  int before_reshapes(int node) const {
    while (nodes_[node].is(ops::reshape)) node = nodes_[node].inputs[0];
    return node;
  }

  OnnxValue lower_reshape(const TraceNode& node) {
    const int first = before_reshapes(node.inputs[0]);
    const TraceNode* pool = max_pool_of(nodes_[first]);
    const OnnxValue x = pool != nullptr ? lower_max_pool(*pool) : value(first, node.dtype);
    return (pool != nullptr ? *pool : nodes_[first]).shape == node.shape ? x : reshape_to(x, node.shape);
  }

  OnnxValue lower_permute(const TraceNode& node) {
    const Shape& inverse = node.attrs.as<PermuteAttrs>().inverse;
    Ints order(inverse.rank());
    for (int axis = 0; axis < inverse.rank(); ++axis) order[inverse[axis]] = axis;
    return transposed(operand(node), order);
  }

  OnnxValue lower_slice(const TraceNode& node) {
    const int axis = axis_of(node.attrs);
    const SymNumber& start = node.numbers[0];
    const SymNumber& step = node.numbers[1];
    const SymNumber& count = node.shape[axis];
    const OnnxValue stop =
        start.is_fixed() && step.is_fixed() && count.is_fixed()
            ? sizes({start.offset + step.offset * count.offset})
            : g_.node("Add", {sizes({start}), g_.node("Mul", {sizes({step}), sizes({count})})});
    return g_.node("Slice", {operand(node), sizes({start}), stop, g_.integers({axis}), sizes({step})});
  }

  OnnxValue lower_concatenate(const TraceNode& node) {
    return g_.node("Concat", map_to_vector(node.inputs, [&](int input) { return value(input, node.dtype); }),
                   {{"axis", axis_of(node.attrs)}});
  }

  OnnxValue lower_lookup(const TraceNode& node) {
    if (const TraceNode* pool = max_pool_of(node)) return reshape_to(lower_max_pool(*pool), node.shape);
    return g_.node(node.is(ops::take) ? "Gather" : "GatherElements", {operand(node), indices(node, 1)},
                   {{"axis", axis_of(node.attrs)}});
  }

  OnnxValue lower_scatter_add(const TraceNode& node) {
    return narrowed(node, g_.node("ScatterElements", {widened(node), indices(node, 1), widened(node, 2)},
                                  {{"axis", axis_of(node.attrs)}, {"reduction", "add"}}));
  }

  OnnxValue lower_put(const TraceNode& node) {
    const int axis = axis_of(node.attrs);
    OnnxValue index = indices(node, 1);
    if (const SymShape& shape = source(node, 2).shape; shape.size() > 1) {
      SymShape column(shape.size() - axis, 1);
      column[0] = shape[axis];
      index = g_.node("Expand", {reshape_to(index, column), sizes(shape)});
    }
    return g_.node("ScatterElements", {operand(node), index, operand(node, 2)}, {{"axis", axis}});
  }

  OnnxValue lower_one_hot(const TraceNode& node) {
    const OnnxValue choices = count_to(node.shape.back());
    const OnnxValue checked = g_.node("Gather", {choices, indices(node, 0)});
    const OnnxValue hot = g_.node("Equal", {g_.node("Unsqueeze", {checked, g_.integers({-1})}), choices});
    return onnx_convert(g_, hot, DType::boolean, node.dtype);
  }

  OnnxValue lower_whole_exponent(const TraceNode& node) {
    const OnnxValue x = operand(node);
    return g_.node("Add", {x, onnx_zeros_unless(g_, g_.node("Less", {x, scalar(0, DType::int64)}))});
  }

  /// ONNX Runtime's ReduceSum rounds integers to float64, and its CumSum does not. The padding is for an
  /// empty axis.
  OnnxValue integer_sum(OnnxValue x, const Ints& axes, size_t rank) {
    Ints pads(2 * rank);
    for (const int64_t axis : axes) pads[axis] = 1;
    x = g_.node("Pad", {x, g_.integers(pads)});
    for (const int64_t axis : axes) {
      const OnnxValue sums = g_.node("CumSum", {x, g_.scalar(axis, DType::int64)});
      x = g_.node("Gather", {sums, g_.integers({-1})}, {{"axis", axis}});
    }
    return x;
  }

  OnnxValue lower_sum(const TraceNode& node) {
    const Ints& axes = node.attrs.as<ReduceAttrs>().axes;
    if (!is_floating(node.dtype)) return integer_sum(operand(node), axes, node.shape.size());
    return narrowed(node, node.is(ops::sum) ? g_.node("ReduceSum", {widened(node), g_.integers(axes)})
                                            : g_.node("ReduceMean", {widened(node)}, {{"axes", axes}}));
  }

  // ONNX leaves open what a maximum, its index, a sort or a pooling does with NaN, so these ops look for it.

  OnnxValue nan_flags(OnnxValue x) { return g_.cast(g_.node("IsNaN", {x}), "float32"); }
  OnnxValue has_nan(OnnxValue x, const Ints& axes) {
    return g_.cast(g_.node("ReduceMax", {nan_flags(x)}, {{"axes", axes}}), "bool");
  }

  OnnxValue lower_extremum(const TraceNode& node) {
    const Ints& axes = node.attrs.as<ReduceAttrs>().axes;
    if (axes.empty()) return operand(node);
    const OnnxValue x = widened(node);
    const OnnxValue best = g_.node(node.is(ops::max) ? "ReduceMax" : "ReduceMin", {x}, {{"axes", axes}});
    if (!is_floating(node.dtype)) return narrowed(node, best);
    const OnnxValue nan = scalar(std::numeric_limits<double>::quiet_NaN(), onnx_arithmetic_type(node.dtype));
    return narrowed(node, g_.node("Where", {has_nan(x, axes), nan, best}));
  }

  OnnxValue lower_arg_extremum(const TraceNode& node) {
    const Ints& axes = node.attrs.as<ReduceAttrs>().axes;
    const OnnxValue x = widened(node);
    const OnnxValue best = g_.node(node.is(ops::argmax) ? "ArgMax" : "ArgMin", {x}, {{"axis", axes[0]}});
    if (!is_floating(source(node).dtype)) return best;
    return g_.node("Where", {has_nan(x, axes), g_.node("ArgMax", {nan_flags(x)}, {{"axis", axes[0]}}), best});
  }

  OnnxValue lower_cumsum(const TraceNode& node) {
    const auto [axis, reverse] = node.attrs.as<CumsumAttrs>();
    return narrowed(node, g_.node("CumSum", {widened(node), scalar(axis, DType::int64)},
                                  {{"reverse", int64_t{reverse}}}));
  }

  /// TopK is stable. Floats are sorted with infinity in place of NaN, and then by whether they are NaN.
  OnnxValue lower_argsort(const TraceNode& node) {
    const auto& attrs = node.attrs.as<SortAttrs>();
    const auto order = [&](OnnxValue keys, const SymShape& shape) {
      return g_.second_output(g_.node("TopK", {keys, sizes({shape[attrs.axis]})},
                                      {{"axis", attrs.axis}, {"largest", int64_t{attrs.descending}}}));
    };
    const auto pick = [&](OnnxValue x, OnnxValue index) {
      return g_.node("GatherElements", {x, index}, {{"axis", attrs.axis}});
    };
    const OnnxValue x = widened(node);
    if (!is_floating(source(node).dtype)) return order(x, node.shape);
    const OnnxValue top = scalar(kInfinity, onnx_arithmetic_type(source(node).dtype));
    const OnnxValue by_value = order(g_.node("Where", {g_.node("IsNaN", {x}), top, x}), source(node).shape);
    return pick(by_value, order(pick(nan_flags(x), by_value), node.shape));
  }

  /// Logits of infinity share all the probability, where ONNX would give NaN.
  OnnxValue lower_softmax(const TraceNode& node) {
    const DType dtype = onnx_arithmetic_type(node.dtype);
    const double top =
        dtype == DType::float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    const OnnxValue logits = g_.node("Min", {widened(node), scalar(top, dtype)});
    return narrowed(node, g_.node("Softmax", {logits}, {{"axis", axis_of(node.attrs)}}));
  }

  OnnxValue lower_norm(const TraceNode& node) {
    const auto& attrs = node.attrs.as<NormAttrs>();
    return narrowed(
        node, g_.node(attrs.kind == NormKind::layer ? "LayerNormalization" : "BatchNormalization",
                      map_to_vector(node.inputs, [&](int input) { return value(input, DType::float32); }),
                      {{"epsilon", static_cast<float>(attrs.epsilon)}}));
  }

  OnnxValue lower_conv(const TraceNode& node) {
    refuse_onnx_float64("convolution", node.dtype);
    const ConvOptions& options = node.attrs.as<ConvAttrs>().options;
    const Shape weight = shape_at(source(node, 1).shape, 1);
    OnnxGraph::Attributes attributes{{"kernel_shape", Ints{weight[2], weight[3]}},
                                     {"strides", pair_of(options.stride)},
                                     {"pads", pads_of(options.padding)},
                                     {"dilations", pair_of(options.dilation)},
                                     {"group", options.groups}};
    if (node.is(ops::conv2d))
      return narrowed(node, g_.node("Conv", {widened(node), widened(node, 1)}, attributes));
    // The rows and columns after the last window.
    const Shape x = shape_at(node.shape, 1);
    const auto left_over = [&](int axis, int64_t Size2::*side) {
      return (x[axis] + 2 * options.padding.*side - options.dilation.*side * (weight[axis] - 1) - 1) %
             options.stride.*side;
    };
    attributes.emplace("output_padding", Ints{left_over(2, &Size2::height), left_over(3, &Size2::width)});
    return narrowed(node, g_.node("ConvTranspose", {widened(node), widened(node, 1)}, attributes));
  }

  /// A convolution of x by y in which the samples are the channels, and stride and dilation trade places.
  OnnxValue lower_conv_weight_grad(const TraceNode& node) {
    refuse_onnx_float64("convolution", node.dtype);
    const ConvOptions& options = node.attrs.as<ConvAttrs>().options;
    const SymShape& x = source(node).shape;
    const auto groups = static_cast<double>(options.groups);
    const OnnxValue grouped = reshape_to(widened(node), {x[0], groups, node.shape[1], x[2], x[3]});
    SymNumber channels = x[0];
    channels.slope *= groups;
    channels.offset *= groups;
    const OnnxValue images =
        reshape_to(transposed(grouped, {2, 1, 0, 3, 4}), {node.shape[1], channels, x[2], x[3]});
    const OnnxValue taps = g_.node("Conv", {images, transposed(widened(node, 1), {1, 0, 2, 3})},
                                   {{"strides", pair_of(options.dilation)},
                                    {"pads", pads_of(options.padding)},
                                    {"dilations", pair_of(options.stride)},
                                    {"group", options.groups}});
    const OnnxValue cropped = g_.node(
        "Slice", {taps, g_.integers({0, 0}), sizes({node.shape[2], node.shape[3]}), g_.integers({2, 3})});
    return narrowed(node, transposed(cropped, {1, 0, 2, 3}));
  }

  OnnxValue lower_avg_pool(const TraceNode& node) {
    refuse_onnx_float64("avg_pool2d", node.dtype);
    OnnxGraph::Attributes attributes = pool_attributes(node.attrs);
    attributes.emplace("count_include_pad", 1);
    return narrowed(node, g_.node("AveragePool", {widened(node)}, attributes));
  }

  /// max_pool2d() gathers from each channel by max_pool_index. Returns that node if `node` is such a gather
  /// of floats.
  const TraceNode* max_pool_of(const TraceNode& node) const {
    if (!node.is(ops::gather) || !is_floating(node.dtype) || node.shape.size() != 3 ||
        axis_of(node.attrs) != 2)
      return nullptr;
    const TraceNode& pool = nodes_[before_reshapes(node.inputs[1])];
    const bool matches = pool.is(ops::max_pool_index) && pool.shape[0] == node.shape[0] &&
                         pool.shape[1] == node.shape[1] &&
                         before_reshapes(pool.inputs[0]) == before_reshapes(node.inputs[0]);
    return matches ? &pool : nullptr;
  }

  /// For each window: the greatest `nan_kind` (2 or more) of its NaNs, else 1 if it holds a value above
  /// `floor`, and else 0. MaxPool itself is reliable only where that is 1.
  OnnxValue pool_kinds(const TraceNode& pool, OnnxValue x, OnnxValue floor, OnnxValue nan_kind) {
    const OnnxValue is_above = g_.cast(g_.node("Greater", {x, floor}), "float32");
    const OnnxValue kinds = g_.node("Where", {g_.node("IsNaN", {x}), nan_kind, is_above});
    return g_.node("MaxPool", {kinds}, pool_attributes(pool.attrs));
  }

  OnnxValue lower_max_pool(const TraceNode& pool) {
    const DType dtype = onnx_arithmetic_type(source(pool).dtype);
    const OnnxValue x = widened(pool);
    const OnnxValue kinds = pool_kinds(pool, x, scalar(-kInfinity, dtype), scalar(2, DType::float32));
    const auto where = [&](double kind, double then, OnnxValue otherwise) {
      return g_.node(
          "Where", {g_.node("Equal", {kinds, scalar(kind, DType::float32)}), scalar(then, dtype), otherwise});
    };
    const OnnxValue best = g_.node("MaxPool", {x}, pool_attributes(pool.attrs));
    return onnx_convert(g_, where(2, std::numeric_limits<double>::quiet_NaN(), where(0, -kInfinity, best)),
                        dtype, source(pool).dtype);
  }

  OnnxValue lower_max_pool_index(const TraceNode& node) {
    const bool is_wide = size_of(source(node).dtype) == 8;
    const DType dtype = is_wide ? DType::float64 : DType::float32;
    const OnnxValue x = value(node.inputs[0], dtype);
    const double lowest =
        is_wide ? std::numeric_limits<double>::lowest() : std::numeric_limits<float>::lowest();
    const SymShape& images = source(node).shape;
    const SymNumber pixels = images[2].offset * images[3].offset;
    // Of several NaNs, the last is chosen.
    const OnnxValue places = g_.cast(reshape_to(count_to(pixels), {images[2], images[3]}), "float32");
    const OnnxValue kinds =
        pool_kinds(node, x, scalar(lowest, dtype), g_.node("Add", {places, scalar(2, DType::float32)}));
    const OnnxValue index =
        g_.node("Where", {g_.node("Equal", {kinds, scalar(1, DType::float32)}),
                          g_.second_output(g_.node("MaxPool", {x}, pool_attributes(node.attrs))),
                          g_.second_output(kinds)});
    return g_.node("Mod",
                   {index, scalar(pixels, DType::int64)});  // ONNX's indices run through the whole batch
  }

  const Trace& trace_;
  const std::vector<TraceNode>& nodes_;
  OnnxGraph& g_;
  std::vector<Result> results_;
  /// The batch size, if an input has a free axis.
  OnnxValue batch_{};
  std::optional<OnnxValue> has_bad_batch_;
};

std::vector<OnnxGraph::Size> declared_sizes(const SymShape& shape) {
  return map_to_vector(shape, [](const SymNumber& size) -> OnnxGraph::Size {
    if (size.is_fixed()) return static_cast<int64_t>(size.offset);
    std::string count = size.shift == 0 ? "batch" : fmt::format("(batch+{})", size.shift);
    if (size.divisor != 1) count = fmt::format("floor({}/{})", count, size.divisor);
    return fmt::format("{}{}{}", size.slope == 1 ? "" : fmt::format("{}*", size.slope), count,
                       size.offset == 0 ? "" : fmt::format("{:+}", size.offset));
  });
}

}  // namespace

OnnxFunction::OnnxFunction(const TensorFunction& function, const std::vector<Tensor>& examples)
    : trace_(trace_with_free_axis(function, examples, kOnnxTarget)) {}

std::vector<OnnxGraph::Size> OnnxFunction::input_sizes(size_t i) const {
  return declared_sizes(trace_.nodes[i].shape);
}

std::vector<OnnxGraph::Size> OnnxFunction::output_sizes(size_t i) const {
  return declared_sizes(trace_.nodes[trace_.outputs[i]].shape);
}

std::vector<OnnxValue> OnnxFunction::apply(OnnxGraph& graph, const std::vector<OnnxValue>& inputs) const {
  Lowering lowering(trace_, graph, inputs);
  return map_to_vector(trace_.outputs, [&](int output) { return lowering.output(output); });
}

}  // namespace tachy::detail
