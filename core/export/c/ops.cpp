#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/export/c/arithmetic.h>
#include <tachy/core/export/c/ops.h>
#include <tachy/core/export/c/text.h>
#include <tachy/core/ops/sort.h>

namespace tachy::detail::c99 {
namespace {

/// `shape` with an axis cut to size 1, so that Function::loops() skips it.
Shape without_axis(Shape shape, int axis) {
  shape[axis] = 1;
  return shape;
}

/// The axes of a reduction's input that it reduces; the others have size 1.
Shape reduced_shape(const Instruction& op) {
  Shape shape = op.inputs[0].layout.shape;
  const std::vector<int64_t>& axes = op.attrs.as<ReduceAttrs>().axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape[axis] = 1;
  }
  return shape;
}

void write_formula(Function& f, const Formula& formula, const std::vector<Value>& inputs,
                   const Value& output) {
  // A longer expression gets a line of its own.
  constexpr size_t kLongest = 48;
  // A lone copy converts directly. In any other formula, all operands that are not bool have the same type.
  DType dtype = output.layout.dtype;
  for (const Value& input : inputs) dtype = std::max(dtype, input.layout.dtype);
  dtype = dtype == DType::boolean ? DType::float32 : arithmetic_type(dtype);
  if (formula == Formula::single(Fn::copy)) dtype = inputs[0].layout.dtype;

  std::vector values = map_to_vector(inputs, [&](const Value& x) { return f.writer.literal_of(x); });
  std::vector<Pointer*> pointers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (values[i].empty()) pointers.push_back(&f.input(fmt::format("x{}", pointers.size()), inputs[i]));
  }
  const Pointer& y = *pointers.emplace_back(&f.output("y", output));
  std::vector<int> uses(inputs.size() + formula.terms.size());
  for (const Term& term : formula.terms) {
    for (int i = 0; i < info(term.fn).arity; ++i) ++uses[term.args[i]];
  }
  f.loops(y.layout.shape, pointers, [&] {
    for (size_t i = 0, next = 0; i < inputs.size(); ++i)
      values[i] = converted(f.writer, values[i].empty() ? pointers[next++]->at() : values[i],
                            inputs[i].layout.dtype, dtype);
    for (const Term& term : formula.terms) {
      const std::vector arguments =
          map_to_vector(std::span(term.args).first(info(term.fn).arity), [&](int i) { return values[i]; });
      std::string value = call_of(f.writer, term.fn, dtype, arguments);
      if (const size_t i = values.size(); uses[i] > (value.size() > kLongest ? 0 : 1))
        f.line("const {} t{} = {};", type_name(dtype), i,
               unparenthesised(std::exchange(value, fmt::format("t{}", i))));
      values.push_back(value);
    }
    f.line("{} = {};", y.at(), unparenthesised(converted(f.writer, values.back(), dtype, y.layout.dtype)));
  });
}

void write_elementwise(Function& f, const Instruction& op) {
  write_formula(f, op.attrs.as<Formula>(), op.inputs, op.outputs[0]);
}

/// tachy checks these exponents. C has no way to fail, so there a negative one gives a power of 0.
void write_whole_exponent(Function& f, const Instruction& op) {
  write_formula(f, Formula::single(Fn::copy), op.inputs, op.outputs[0]);
}

void fill_with(Function& f, const Value& output, const std::string& value) {
  Pointer& y = f.output("y", output);
  f.loops(y.layout.shape, {&y}, [&] { f.line("{} = {};", y.at(), value); });
}

void write_fill(Function& f, const Instruction& op) {
  const DType dtype = op.outputs[0].layout.dtype;
  // The CPU's kernel converts the number.
  const Tensor value = allocate_tensor({}, dtype);
  void* const address = address_of(value);
  run_once({ops::fill, op.attrs, {}, {layout_of(value)}}, &address, {});
  fill_with(f, op.outputs[0], element_literal(address, 0, dtype));
}

void write_range(Function& f, const Instruction& op) {
  const double first = op.attrs.as<RangeAttrs>().first.value;
  const double step = op.attrs.as<RangeAttrs>().step.value;
  const Pointer& y = f.output("y", op.outputs[0]);
  const int64_t count = y.layout.numel();
  const bool counts = first == 0 && step == 1 && y.layout.dtype >= DType::int64;
  const bool fits_float =
      std::abs(first) + std::abs(step) * static_cast<double>(count) < std::numeric_limits<float>::max();
  const DType dtype = y.layout.dtype == DType::float32 && fits_float ? DType::float32 : DType::float64;
  const std::string real = fmt::format("({} + ({})i * {})", real_literal(first, dtype), type_name(dtype),
                                       real_literal(step, dtype));
  f.loop("i", count, [&] {
    f.line("y[i] = {};", counts ? fmt::format("({})i", type_name(y.layout.dtype))
                                : unparenthesised(converted(f.writer, real, dtype, y.layout.dtype)));
  });
}

/// sum, mean and mean_square. A mean scales its terms by a power of two, which is exact, so that their sum
/// overflows only if the mean does.
void write_sum(Function& f, const Instruction& op) {
  Pointer& x = f.input("x", op.inputs[0]);
  Pointer& y = f.output("y", op.outputs[0]);
  const DType dtype = std::max(x.layout.dtype, y.layout.dtype);
  const Shape reduced = reduced_shape(op);
  const std::optional<double> divisor = op.attrs.as<ReduceAttrs>().divisor;
  const double scale = 1 / static_cast<double>(std::bit_ceil(static_cast<uint64_t>(divisor.value_or(1))));
  f.loops(y.layout.shape, {&x, &y}, [&] {
    const Sum sum(f, dtype, Sum::needs_compensation(dtype, reduced.numel()));
    f.loops(reduced, {&x}, [&] {
      const std::string term = converted(f.writer, x.at(), x.layout.dtype, dtype);
      sum.add(divisor ? fmt::format("{} * {}{}", term, real_literal(scale, dtype),
                                    op.is(ops::mean_square) ? " * " + term : "")
                      : term);
    });
    const std::string result =
        divisor ? fmt::format("(sum / {})", real_literal(*divisor * scale, dtype)) : "sum";
    f.line("{} = {};", y.at(), unparenthesised(converted(f.writer, result, dtype, y.layout.dtype)));
  });
}

void write_extremum(Function& f, const Instruction& op) {
  Pointer& x = f.input("x", op.inputs[0]);
  Pointer& y = f.output("y", op.outputs[0]);
  const Fn fn = op.is(ops::max) ? Fn::maximum : Fn::minimum;
  f.loops(y.layout.shape, {&x, &y}, [&] {
    f.line("{} best = {};", type_name(x.layout.dtype), x.at());
    f.loops(reduced_shape(op), {&x}, [&] {
      f.line("best = {};", call_of(f.writer, fn, x.layout.dtype, {"best", x.at()}));
    });
    f.line("{} = best;", y.at());
  });
}

/// argmax and argmin give the first NaN, or else the first of the extreme values.
void write_arg_extremum(Function& f, const Instruction& op) {
  Pointer& x = f.input("x", op.inputs[0]);
  Pointer& y = f.output("y", op.outputs[0]);
  const auto axis = static_cast<int>(op.attrs.as<ReduceAttrs>().axes.front());
  f.loops(y.layout.shape, {&x, &y}, [&] {
    f.line("long best = 0;");
    f.loop("k", x.layout.shape[axis], [&] {
      f.line("const {} value = {}, record = {};", type_name(x.layout.dtype), x.along(axis, "k"),
             x.along(axis, "best"));
      f.line("if (value {} record{}) best = k;", op.is(ops::argmax) ? '>' : '<',
             is_floating(x.layout.dtype) ? " || (isnan(value) && !isnan(record))" : "");
    });
    f.line("{} = best;", y.at());
  });
}

void write_cumsum(Function& f, const Instruction& op) {
  Pointer& x = f.input("x", op.inputs[0]);
  Pointer& y = f.output("y", op.outputs[0]);
  const CumsumAttrs attrs = op.attrs.as<CumsumAttrs>();
  const int64_t size = x.layout.shape[attrs.axis];
  const std::string position = attrs.reverse ? fmt::format("({} - k)", size - 1) : "k";
  f.loops(without_axis(x.layout.shape, attrs.axis), {&x, &y}, [&] {
    const Sum sum(f, x.layout.dtype, is_floating(x.layout.dtype));
    f.loop("k", size, [&] {
      sum.add(x.along(attrs.axis, position));
      f.line("{} = sum;", y.along(attrs.axis, position));
    });
  });
}

void write_matmul(Function& f, const Instruction& op) {
  const int64_t depth = op.inputs[0].layout.shape[-1];
  if (depth == 0) return fill_with(f, op.outputs[0], "0");
  Pointer& a = f.input("a", op.inputs[0]);
  Pointer& b = f.input("b", op.inputs[1]);
  Pointer& y = f.output("y", op.outputs[0]);
  // Over the result's axes, a stays on its row's start and b on its column's.
  const int64_t a_stride = std::exchange(a.layout.strides[-1], 0);
  const int64_t b_stride = std::exchange(b.layout.strides[-2], 0);
  f.loops(y.layout.shape, {&a, &b, &y}, [&] {
    f.line("{} = {};", y.at(),
           dot(f.writer, y.layout.dtype, a.at(), a_stride, b.at(), b_stride, std::to_string(depth), depth));
  });
}

void write_concatenate(Writer& writer, const Instruction& op) {
  const int axis = axis_of(op.attrs);
  Value part = op.outputs[0];
  for (const Value& input : op.inputs) {
    part.layout.shape = input.layout.shape;
    write_copy(writer, input, part);
    part.layout.offset += input.layout.shape[axis] * part.layout.strides[axis];
  }
}

/// An index out of range reads NaN, or 0 if the values are integers.
void write_gather(Function& f, const Instruction& op) {
  Pointer& x = f.input("x", op.inputs[0]);
  Pointer& index = f.input("indices", op.inputs[1]);
  Pointer& y = f.output("y", op.outputs[0]);
  const int axis = axis_of(op.attrs);
  const int64_t stride = std::exchange(x.layout.strides[axis], 0);
  const std::string missing = is_floating(y.layout.dtype) ? real_literal(std::nan(""), y.layout.dtype) : "0";
  f.loops(y.layout.shape, {&x, &index, &y}, [&] {
    f.line("const long long at = {};", index.at());
    f.line("{} = {} ? {} : {};", y.at(), is_in_range(f.writer, "at", x.layout.shape[axis]),
           x.at(times("at", stride)), missing);
  });
}

/// Here and in put, an index out of range writes nothing.
void write_scatter_add(Function& f, const Instruction& op) {
  write_copy(f.writer, op.inputs[0], op.outputs[0]);
  Pointer& index = f.input("indices", op.inputs[1]);
  Pointer& x = f.input("x", op.inputs[2]);
  Pointer& y = f.output("y", op.outputs[0]);
  const int axis = axis_of(op.attrs);
  const int64_t size = y.layout.shape[axis];
  const bool is_compensated = Sum::needs_compensation(y.layout.dtype, x.layout.shape[axis]);
  if (is_compensated) f.output("lost", f.writer.workspace({size}, y.layout.dtype));
  f.loops(without_axis(y.layout.shape, axis), {&index, &x, &y}, [&] {
    if (is_compensated) f.line("for (long k = 0; k < {}; ++k) lost[k] = 0;", size);
    f.loop("k", x.layout.shape[axis], [&] {
      f.line("const long long at = {};", index.along(axis, "k"));
      f.line("if ({}) {}", is_in_range(f.writer, "at", size),
             Sum::statement(f.writer, y.layout.dtype, y.along(axis, "at"), is_compensated ? "lost[at]" : "",
                            x.along(axis, "k")));
    });
  });
}

void write_put(Function& f, const Instruction& op) {
  const Pointer& index = f.input("indices", op.inputs[0]);
  Pointer& x = f.input("x", op.inputs[1]);
  Pointer& y = f.output("y", op.outputs[0]);
  const int axis = axis_of(op.attrs);
  f.loop("k", index.layout.shape[0], [&] {
    f.line("const long long at = {};", index.along(0, "k"));
    f.line("if (!{}) continue;", is_in_range(f.writer, "at", y.layout.shape[axis]));
    f.loops(without_axis(y.layout.shape, axis), {&x, &y},
            [&] { f.line("{} = {};", y.along(axis, "at"), x.along(axis, "k")); });
  });
}

/// A heap sort of the indices, in the output. The heap holds the first of the order so far, with their last
/// on top.
void write_argsort(Function& f, const Instruction& op) {
  Pointer& x = f.input("x", op.inputs[0]);
  Pointer& y = f.output("y", op.outputs[0]);
  const SortAttrs attrs = op.attrs.as<SortAttrs>();
  const DType dtype = x.layout.dtype;
  const std::string follows = f.writer.helper(
      "follows", dtype,
      fmt::format(
          R"(/* Whether element i sorts after element j. NaN is the greatest value, and ties keep their order. */
static inline int $name(const $T* x, long stride, long long i, long long j, int descending) {{
  const $T a = x[(descending ? j : i) * stride], b = x[(descending ? i : j) * stride];
  {}return a == b ? i > j : a > b;
}})",
          is_floating(dtype) ? "if (isnan(a) || isnan(b)) return isnan(a) && (!isnan(b) || i > j);\n  "
                             : ""));
  const int64_t count = y.layout.shape[attrs.axis];
  const auto after = [&](const std::string& i, const std::string& j) {
    return fmt::format("{}(&{}, {}, {}, {}, {:d})", follows, x.at(), x.layout.strides[attrs.axis], i, j,
                       attrs.descending);
  };
  const auto heap = [&](const std::string& position) { return y.along(attrs.axis, position); };
  // Puts `index` at `at` or below it, in a heap of `size` entries.
  const auto sift_down = [&](const std::string& index, const std::string& at, const std::string& size) {
    f.line("const long long entry = {};", index);
    f.line("long at = {};", at);
    f.block(fmt::format("while (at < {} / 2)", size), [&] {
      f.line("long child = 2 * at + 1;");
      f.line("if (child + 1 < {} && {}) ++child;", size, after(heap("(child + 1)"), heap("child")));
      f.line("if ({}) break;", after("entry", heap("child")));
      f.line("{} = {};", heap("at"), heap("child"));
      f.line("at = child;");
    });
    f.line("{} = entry;", heap("at"));
  };
  f.loops(without_axis(y.layout.shape, attrs.axis), {&x, &y}, [&] {
    f.block(fmt::format("for (long k = {}; k >= 0; --k)", count - 1),
            [&] { sift_down("k", "k", std::to_string(count)); });
    if (count < x.layout.shape[attrs.axis]) {
      f.block(fmt::format("for (long k = {}; k < {}; ++k)", count, x.layout.shape[attrs.axis]), [&] {
        f.line("if ({}) continue;", after("k", y.at()));
        sift_down("k", "0", std::to_string(count));
      });
    }
    f.block(fmt::format("for (long k = {}; k > 0; --k)", count - 1), [&] {
      f.line("const long long top = {};", y.at());
      sift_down(heap("k"), "0", "k");
      f.line("{} = top;", heap("k"));
    });
  });
}

using OpWriter = void (*)(Function&, const Instruction&);

OpWriter writer_of(const OpDef& op) {
  static const std::map<const OpDef*, OpWriter> kWriters{
      {&ops::fill, write_fill},
      {&ops::range, write_range},
      {&ops::whole_exponent, write_whole_exponent},
      {&ops::sum, write_sum},
      {&ops::mean, write_sum},
      {&ops::mean_square, write_sum},
      {&ops::max, write_extremum},
      {&ops::min, write_extremum},
      {&ops::argmax, write_arg_extremum},
      {&ops::argmin, write_arg_extremum},
      {&ops::cumsum, write_cumsum},
      {&ops::matmul, write_matmul},
      {&ops::gather, write_gather},
      {&ops::scatter_add, write_scatter_add},
      {&ops::put, write_put},
      {&ops::argsort, write_argsort},
      {&ops::conv2d, write_conv2d},
      {&ops::conv2d_input_grad, write_conv2d_input_grad},
      {&ops::conv2d_weight_grad, write_conv2d_weight_grad},
      {&ops::max_pool_index, write_max_pool_index},
  };
  if (op.has(kElementwise)) return write_elementwise;
  const auto found = kWriters.find(&op);
  return found == kWriters.end() ? nullptr : found->second;
}

/// The comment on a function, such as "matmul: [1, 3], [3, 64] -> [1, 64]".
std::string summary_of(const Instruction& op) {
  const auto shapes = [](const std::vector<Value>& values) {
    return fmt::format(
        "{}",
        fmt::join(map_to_vector(values, [](const Value& x) { return to_string(x.layout.shape); }), ", "));
  };
  if (op.has(kElementwise)) return "elementwise: " + shapes(op.outputs);
  return fmt::format("{}: {}{}{}", op.op->name, shapes(op.inputs), op.inputs.empty() ? "" : " -> ",
                     shapes(op.outputs));
}

}  // namespace

bool has_code(const OpDef& op) { return writer_of(op) != nullptr; }

void write_copy(Writer& writer, const Value& source, const Value& target) {
  if (target.layout.numel() == 0) return;
  Function f(writer);
  write_formula(f, Formula::single(Fn::copy), {source}, target);
  f.finish("copy", "copy: " + to_string(target.layout.shape));
}

void write_op(Writer& writer, const Instruction& op) {
  if (op.is(ops::concatenate)) return write_concatenate(writer, op);
  if (!has_code(*op.op)) refuse("export_c: there is no C for the op {}", op.op->name);
  Function f(writer);
  writer_of (*op.op)(f, op);
  f.finish(op.op->name, summary_of(op));
}

}  // namespace tachy::detail::c99
