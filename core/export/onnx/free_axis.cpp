// Finds the batch axis of a function. It is traced at three batch sizes, each number that differs is fitted
// as a function of the batch size, and the result is checked against traces at many other sizes.

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include <tachy/core/export/onnx/trace.h>
#include <tachy/core/ops/views.h>

namespace tachy::detail {
namespace {

/// They ascend, so that a function whose cost grows with the batch size is rejected while that is small.
constexpr int64_t kCheckedBatchSizes[] = {1, 2, 3, 4, 5, 8, 16, 32, 64, 128, 256, 1000, 4097, (1 << 20) + 3};
/// The most choices of batch axes that are tried for one input's first axis.
constexpr size_t kMaxChoices = 32;

/// For each input, the axis that has the batch size, or -1.
using BatchAxes = std::vector<int>;
using FitSizes = std::array<int64_t, 3>;

bool same_constant(const Tensor& a, const Tensor& b) {
  if (impl_of(a).storage == impl_of(b).storage && layout_of(a) == layout_of(b)) return true;
  return HostBytes(a).view() == HostBytes(b).view();
}

/// Whether the nodes agree in all but their operands, sizes and numbers.
bool same_kind(const TraceNode& a, const TraceNode& b) {
  return a.op == b.op && a.dtype == b.dtype && a.inputs.size() == b.inputs.size() &&
         a.shape.size() == b.shape.size() && a.numbers.size() == b.numbers.size() &&
         (!a.is(trace_ops::constant) || same_constant(a.tensor, b.tensor));
}

/// Whether `number` is `value` at that batch size, up to the rounding of a fit.
bool takes_value(const SymNumber& number, int64_t batch, double value) {
  if (number.is_fixed()) return ExactDouble{number.offset} == ExactDouble{value};
  const double magnitude = std::abs(value) + (number.power == 1 ? std::abs(number.offset) : 0);
  return std::isfinite(value) && std::abs(number.at(batch) - value) <= 1e-13 * magnitude;
}

std::optional<SymNumber> fit_number(const FitSizes& sizes, const std::array<double, 3>& values,
                                    bool is_whole) {
  const auto fits = [&](const SymNumber& number) {
    return std::ranges::equal(sizes, values,
                              [&](int64_t size, double y) { return takes_value(number, size, y); });
  };
  if (fits(values[0])) return values[0];
  for (const double power : {1.0, -1.0, 2.0, -2.0, 0.5, -0.5}) {
    const double first = std::pow(values[0], 1 / power);
    const double slope = (std::pow(values[2], 1 / power) - first) / static_cast<double>(sizes[2] - sizes[0]);
    const double offset = first - slope * static_cast<double>(sizes[0]);
    if (const SymNumber rounded(std::round(slope), std::round(offset), power); fits(rounded)) return rounded;
    if (is_whole) break;
    if (const SymNumber exact(slope, offset, power); fits(exact)) return exact;
  }
  return std::nullopt;
}

/// One trace that stands for all three, if they differ only in sizes and numbers.
std::optional<Trace> fit_trace(const FitSizes& sizes, const std::array<Trace, 3>& traces) {
  Trace fitted = traces[0];
  for (size_t i = 0; i < fitted.nodes.size(); ++i) {
    TraceNode& node = fitted.nodes[i];
    for (const auto list : {&TraceNode::shape, &TraceNode::numbers}) {
      const bool is_whole = list == &TraceNode::shape || !node.is(ops::fill) || !is_floating(node.dtype);
      for (size_t k = 0; k < (node.*list).size(); ++k) {
        const auto value = [&](const Trace& trace) { return (trace.nodes[i].*list)[k].offset; };
        const auto number =
            fit_number(sizes, {value(traces[0]), value(traces[1]), value(traces[2])}, is_whole);
        if (!number) return std::nullopt;
        (node.*list)[k] = *number;
      }
    }
  }
  return fitted;
}

bool same_nodes(const Trace& first, const Trace& second) {
  return first.outputs == second.outputs &&
         std::ranges::equal(first.nodes, second.nodes, [](const TraceNode& a, const TraceNode& b) {
           return same_kind(a, b) && a.inputs == b.inputs && a.attrs == b.attrs;
         });
}

/// Whether the node's result has the elements of its input, in their order, at this batch size.
bool keeps_elements(const Trace& trace, const TraceNode& node, int64_t batch) {
  if (node.op->has(kElementwise) && node.attrs == Formula::single(Fn::div)) {  // as in the gradient of a mean
    const SymNumber* divisor = trace.number_in(node.inputs[1]);
    return divisor != nullptr && divisor->at(batch) == 1;
  }
  if (!node.op->has(kView) && !node.is(ops::sum) && !node.is(ops::mean)) return false;
  const TraceNode& input = trace.nodes[node.inputs[0]];
  const Shape shape = shape_at(input.shape, batch);
  if (input.dtype != node.dtype || shape.numel() != shape_at(node.shape, batch).numel()) return false;
  if (!node.is(ops::permute)) return true;
  std::vector<int64_t> places;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) places.push_back(node.attrs.as<PermuteAttrs>().inverse[axis]);
  }
  return std::ranges::is_sorted(places);
}

int source_of(const Trace& trace, int node, int64_t batch) {
  while (keeps_elements(trace, trace.nodes[node], batch)) node = trace.nodes[node].inputs[0];
  return node;
}

/// Whether `fitted` computes, at this batch size, what was traced at it. Ops leave out a reshape, a broadcast
/// or a sum that would do nothing, as many do at a size of 1, so the comparison skips those.
bool agrees_at(int64_t batch, const Trace& fitted, const Trace& traced) {
  std::vector<std::pair<int, int>> pending;
  const auto expect_same = [&](const std::vector<int>& left, const std::vector<int>& right) {
    return std::ranges::equal(left, right, [&](int a, int b) {
      const Shape shape = shape_at(traced.nodes[b].shape, batch);
      if (shape.numel() > 0) pending.emplace_back(source_of(fitted, a, batch), source_of(traced, b, batch));
      return shape_at(fitted.nodes[a].shape, batch) == shape &&
             fitted.nodes[a].dtype == traced.nodes[b].dtype;
    });
  };
  if (!expect_same(fitted.outputs, traced.outputs)) return false;
  for (std::set<std::pair<int, int>> seen; !pending.empty();) {
    const std::pair<int, int> pair = pending.back();
    pending.pop_back();
    if (!seen.insert(pair).second) continue;
    const TraceNode& a = fitted.nodes[pair.first];
    const TraceNode& b = traced.nodes[pair.second];
    const Shape shape = shape_at(b.shape, batch);
    if (!same_kind(a, b) || shape_at(a.shape, batch) != shape) return false;
    if (a.is(trace_ops::input) && pair.first != pair.second) return false;
    // The shapes say which axes a reduction has, but for those of size 1.
    if ((!a.op->has(kReduction) && a.attrs != b.attrs) || !expect_same(a.inputs, b.inputs)) return false;
    for (int i = 0; i < std::ssize(a.numbers); ++i) {
      const bool is_unused_stride = a.is(trace_ops::positions) && i > 0 && shape[i - 1] == 1;
      if (!is_unused_stride && !takes_value(a.numbers[i], batch, b.numbers[i].offset)) return false;
    }
  }
  return true;
}

/// Three primes that divide no size in the trace, so that no size of the model can be mistaken for them.
FitSizes sizes_for_fit(const Trace& trace) {
  std::set<int64_t> taken;
  for (const TraceNode& node : trace.nodes) {
    for (const int64_t size : shape_at(node.shape, 0)) taken.insert(std::max<int64_t>(size, 1));
  }
  FitSizes sizes{};
  int64_t candidate = 10;
  const auto is_usable = [&] {
    for (int64_t factor = 2; factor * factor <= candidate; ++factor) {
      if (candidate % factor == 0) return false;
    }
    return std::ranges::none_of(taken, [&](int64_t size) { return size % candidate == 0; });
  };
  for (int64_t& size : sizes) {
    while (!is_usable()) ++candidate;
    size = candidate++;
  }
  return sizes;
}

/// The axes of `shape` that may hold a batch of that size, and -1 for none, the likeliest first. A later axis
/// is taken only if the function needs it, unless its size is 1: that it would broadcast, and never need.
std::vector<int> candidate_axes(const Shape& shape, int64_t batch) {
  std::vector<int> axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == batch) axes.push_back(axis);
  }
  axes.insert(batch == 1 ? axes.end() : std::ranges::upper_bound(axes, 0), -1);
  return axes;
}

/// The ways in which the other inputs may share the first axis of input `lead`, the likeliest first.
std::vector<BatchAxes> choices_of_axes(const std::vector<Shape>& shapes, size_t lead) {
  BatchAxes alone(shapes.size(), -1);
  alone[lead] = 0;
  // Each choice with the number of candidates that it passes over.
  std::vector<std::pair<int, BatchAxes>> best{{0, alone}};
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (i == lead) continue;
    for (auto [skipped, axes] : std::exchange(best, {})) {
      for (const int axis : candidate_axes(shapes[i], shapes[lead][0])) {
        axes[i] = axis;
        best.emplace_back(skipped++, axes);
      }
    }
    std::ranges::stable_sort(best, {}, &std::pair<int, BatchAxes>::first);
    best.resize(std::min(best.size(), kMaxChoices));
  }
  std::vector choices = map_to_vector(best, [](const auto& choice) { return choice.second; });
  choices.push_back(alone);
  return choices;
}

/// The attributes of a convolution's gradients hold the height and the width.
bool has_fixed_images(const Trace& trace) {
  const auto is_fixed = [](const TraceNode& x) { return x.shape[2].is_fixed() && x.shape[3].is_fixed(); };
  return std::ranges::all_of(trace.nodes, [&](const TraceNode& node) {
    if (!node.op->has(kConvolution) && !node.is(ops::max_pool_index)) return true;
    return is_fixed(node) &&
           std::ranges::all_of(node.inputs, [&](int i) { return is_fixed(trace.nodes[i]); });
  });
}

/// The greatest number of free axes in one output.
int64_t free_output_axes(const Trace& trace) {
  int64_t most = 0;
  for (const int output : trace.outputs)
    most =
        std::max<int64_t>(most, std::ranges::count(trace.nodes[output].shape, false, &SymNumber::is_fixed));
  return most;
}

}  // namespace

Trace trace_with_free_axis(const TensorFunction& function, const std::vector<Tensor>& examples,
                           const ExportTarget& target) {
  const std::vector shapes = map_to_vector(examples, [](const Tensor& x) { return x.shape(); });
  Trace fixed = trace_function(function, examples, shapes, target);
  const FitSizes sizes = sizes_for_fit(fixed);

  const auto generalise = [&](const BatchAxes& axes, int64_t example_batch) -> std::optional<Trace> {
    const auto trace_at = [&](int64_t batch) {
      std::vector<Shape> resized = shapes;
      for (size_t i = 0; i < axes.size(); ++i) {
        if (axes[i] >= 0) resized[i][axes[i]] = batch;
      }
      return trace_function(function, examples, resized, target);
    };
    try {
      std::array<Trace, 3> traces;
      for (size_t i = 0; i < traces.size(); ++i) {
        traces[i] = trace_at(sizes[i]);
        if (!same_nodes(traces[0], traces[i])) return std::nullopt;
      }
      std::optional<Trace> fitted = fit_trace(sizes, traces);
      const auto agrees = [&](int64_t batch) { return agrees_at(batch, *fitted, trace_at(batch)); };
      if (fitted && has_fixed_images(*fitted) && agrees_at(example_batch, *fitted, fixed) &&
          std::ranges::all_of(kCheckedBatchSizes, agrees))
        return fitted;
    } catch (const std::exception&) {  // the function does not take that size
    }
    return std::nullopt;
  };

  // In matmul(x, weight), the weight's first axis reaches no output, and its last gives the output a second
  // free axis. Such a choice is the last resort.
  std::optional<Trace> unlikely;
  std::set<BatchAxes> tried;
  for (size_t lead = 0; lead < shapes.size(); ++lead) {
    if (shapes[lead].rank() == 0) continue;
    for (const BatchAxes& axes : choices_of_axes(shapes, lead)) {
      if (tried.size() >= 2 * kMaxChoices || !tried.insert(axes).second) continue;
      std::optional<Trace> fitted = generalise(axes, shapes[lead][0]);
      if (!fitted) continue;
      const int64_t free_axes = free_output_axes(*fitted);
      if (free_axes == 1 || (free_axes > 1 && std::ranges::max(axes) == 0)) return std::move(*fitted);
      if (!unlikely) unlikely = std::move(fitted);
      if (free_axes == 0) break;
    }
  }
  return std::move(unlikely ? *unlikely : fixed);
}

}  // namespace tachy::detail
