// Finds the batch axis of a function. It is traced at four batch sizes, each number that differs is fitted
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
constexpr int64_t kCheckedBatchSizes[] = {1,  2,  3,  4,   5,   6,    7,    8,
                                          16, 32, 64, 128, 256, 1000, 4097, (1 << 20) + 3};
/// The checked sizes are consecutive up to this one, so a function may throw at those below it.
constexpr int64_t kMaxLeastBatch = 8;
/// The most choices of batch axes that are tried for one input's first axis.
constexpr size_t kMaxChoices = 32;
/// The greatest divisor of the batch size that is fitted, and a multiple of all up to that.
constexpr int64_t kMaxBatchDivisor = 12;
constexpr int64_t kDivisibleBatch = 27720;

/// For each input, the axis that has the batch size, or -1.
using BatchAxes = std::vector<int>;
using FitSizes = std::array<int64_t, 4>;

bool same_constant(const Tensor& a, const Tensor& b) {
  if (impl_of(a).storage == impl_of(b).storage && layout_of(a) == layout_of(b)) return true;
  return HostBytes(a).view() == HostBytes(b).view();
}

/// Lets the constants of `trace` share the memory of the equal ones of `first`. Each trace copies the arrays
/// that the function captures.
Trace with_constants_of(const Trace& first, Trace trace) {
  const auto is_constant = [](const TraceNode& node) { return node.is(trace_ops::constant); };
  auto known = first.nodes.begin();
  for (TraceNode& node : trace.nodes) {
    if (!is_constant(node)) continue;
    known = std::find_if(known, first.nodes.end(), is_constant);
    if (known == first.nodes.end()) break;
    if (node.dtype == known->dtype && node.shape == known->shape && same_constant(node.tensor, known->tensor))
      node.tensor = known->tensor;
    ++known;
  }
  return trace;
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

std::optional<SymNumber> fit_number(const FitSizes& sizes, const std::array<double, 4>& values,
                                    bool is_whole) {
  const auto fits = [&](const SymNumber& number) {
    return std::ranges::equal(sizes, values,
                              [&](int64_t size, double y) { return takes_value(number, size, y); });
  };
  if (fits(values[0])) return values[0];
  SymNumber number;
  const auto fits_with_power = [&](double power) {
    const double first = std::pow(values.front(), 1 / power);
    const auto count = static_cast<double>(number.count_at(sizes.front()));
    const double slope = (std::pow(values.back(), 1 / power) - first) /
                         (static_cast<double>(number.count_at(sizes.back())) - count);
    number.power = power;
    number.slope = std::round(slope);
    number.offset = std::round(first - slope * count);
    if (fits(number)) return true;
    number.slope = slope;
    number.offset = first - slope * count;
    return !is_whole && fits(number);
  };
  for (number.divisor = 1; number.divisor <= kMaxBatchDivisor; ++number.divisor) {
    // The sizes may not tell all shifts apart, so rounding down and rounding up come first.
    for (int64_t i = 0; i < number.divisor; ++i) {
      number.shift = (number.divisor - i) % number.divisor;
      if (fits_with_power(1) ||
          (!is_whole && std::ranges::any_of(std::array{-1.0, 2.0, -2.0, 0.5, -0.5}, fits_with_power)))
        return number;
    }
  }
  return std::nullopt;
}

/// One trace that stands for them all, if they differ only in sizes and numbers.
std::optional<Trace> fit_trace(const FitSizes& sizes, const std::array<Trace, 4>& traces) {
  Trace fitted = traces[0];
  for (size_t i = 0; i < fitted.nodes.size(); ++i) {
    TraceNode& node = fitted.nodes[i];
    for (const auto list : {&TraceNode::shape, &TraceNode::numbers}) {
      const bool is_whole = list == &TraceNode::shape || !node.is(ops::fill) || !is_floating(node.dtype);
      for (size_t k = 0; k < (node.*list).size(); ++k) {
        std::array<double, 4> values{};
        std::ranges::transform(traces, values.begin(),
                               [&](const Trace& trace) { return (trace.nodes[i].*list)[k].offset; });
        const auto number = fit_number(sizes, values, is_whole);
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
      // Numbers after the first are strides, in these two ops.
      const bool is_unused_stride = i > 0 && ((a.is(trace_ops::positions) && shape[i - 1] == 1) ||
                                              (a.is(ops::slice) && shape[axis_of(a.attrs)] == 1));
      if (!is_unused_stride && !takes_value(a.numbers[i], batch, b.numbers[i].offset)) return false;
    }
  }
  return true;
}

/// Three primes that divide no size in the trace, so that no size of the model can be mistaken for them, and
/// a multiple of the first that has every small divisor.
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
  for (size_t i = 0; i < 3; ++i) {
    while (!is_usable()) ++candidate;
    sizes[i] = candidate++;
  }
  sizes[3] = sizes[0] * kDivisibleBatch;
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

/// The ways in which the other inputs may share `lead_axis` of input `lead`, the likeliest first.
std::vector<BatchAxes> choices_of_axes(const std::vector<Shape>& shapes, size_t lead, int lead_axis) {
  BatchAxes alone(shapes.size(), -1);
  alone[lead] = lead_axis;
  // Each choice with the number of candidates that it passes over.
  std::vector<std::pair<int, BatchAxes>> best{{0, alone}};
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (i == lead) continue;
    for (auto [skipped, axes] : std::exchange(best, {})) {
      for (const int axis : candidate_axes(shapes[i], shapes[lead][lead_axis])) {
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

int64_t free_axes_of(const TraceNode& node) {
  return std::ranges::count(node.shape, false, &SymNumber::is_fixed);
}

/// The greatest number of free axes in one output.
int64_t free_output_axes(const Trace& trace) {
  int64_t most = 0;
  for (const int output : trace.outputs) most = std::max(most, free_axes_of(trace.nodes[output]));
  return most;
}

/// Whether repeating a sample in `operand` only repeats it in the node's result.
bool keeps_samples_apart(const Trace& trace, const TraceNode& node, const TraceNode& operand) {
  const SymShape& first = trace.nodes[node.inputs[0]].shape;
  if (node.is(ops::slice) || node.is(ops::take)) return first[axis_of(node.attrs)].is_fixed();
  if (node.is(ops::matmul)) return first.back().is_fixed();
  if (node.op->has(kReduction)) return free_axes_of(node) == free_axes_of(operand);
  return node.op->has(kElementwise) || node.is(ops::conv2d) || node.is(ops::norm);
}

/// Whether one of the views from `source` to `view` moves a free axis, as a reshape from [batch, 4] to [4,
/// batch] does.
bool reshapes_across_samples(const Trace& trace, int source, int view) {
  const auto count_before_batch = [](const TraceNode& node) {
    const auto batch_axis = std::ranges::find_if_not(node.shape, &SymNumber::is_fixed);
    return shape_at({node.shape.begin(), batch_axis}, 0).numel();
  };
  for (; view != source; view = trace.nodes[view].inputs[0]) {
    const TraceNode& node = trace.nodes[view];
    if (node.is(ops::reshape) && count_before_batch(node) != count_before_batch(trace.nodes[node.inputs[0]]))
      return true;
  }
  return false;
}

/// Whether `single`, which was traced with one sample in an input, computes what `fitted` does if that sample
/// is repeated. They must have the same ops, but for views that only arrange or repeat the sample.
bool broadcasts_at(int64_t batch, const Trace& fitted, const Trace& single) {
  const auto skip_views = [](const Trace& trace, int i) {
    for (;; i = trace.nodes[i].inputs[0]) {
      const TraceNode& node = trace.nodes[i];
      const bool is_skipped = node.is(ops::slice)
                                  ? node.numbers[0] == 0 && node.shape[axis_of(node.attrs)] == 1
                                  : node.op->has(kView);
      if (!is_skipped) return i;
    }
  };
  const auto same_shape = [&](int a, int b) {
    return shape_at(fitted.nodes[a].shape, batch) == shape_at(single.nodes[b].shape, batch);
  };
  if (!std::ranges::equal(fitted.outputs, single.outputs, same_shape)) return false;
  std::vector<std::pair<int, int>> pending;
  pending.reserve(fitted.outputs.size());
  for (size_t i = 0; i < fitted.outputs.size(); ++i)
    pending.emplace_back(fitted.outputs[i], single.outputs[i]);
  for (std::set<std::pair<int, int>> seen; !pending.empty();) {
    const std::pair pair(skip_views(fitted, pending.back().first), skip_views(single, pending.back().second));
    if (!same_shape(pair.first, pair.second) &&
        reshapes_across_samples(fitted, pair.first, pending.back().first))
      return false;
    pending.pop_back();
    if (!seen.insert(pair).second) continue;
    const TraceNode& a = fitted.nodes[pair.first];
    const TraceNode& b = single.nodes[pair.second];
    const auto same_number = [&](const SymNumber& x, const SymNumber& y) {
      return takes_value(x, batch, y.offset);
    };
    if (!same_kind(a, b) || a.attrs != b.attrs || !std::ranges::equal(a.numbers, b.numbers, same_number))
      return false;
    if (a.is(trace_ops::input) ? pair.first != pair.second
                               : a.inputs.empty() && !a.is(ops::fill) && !same_shape(pair.first, pair.second))
      return false;
    for (size_t i = 0; i < a.inputs.size(); ++i) {
      if (!same_shape(a.inputs[i], b.inputs[i]) && !keeps_samples_apart(fitted, a, fitted.nodes[a.inputs[i]]))
        return false;
      pending.emplace_back(a.inputs[i], b.inputs[i]);
    }
  }
  return true;
}

}  // namespace

Trace trace_with_free_axis(const TensorFunction& function, const std::vector<Tensor>& examples,
                           const ExportTarget& target) {
  const std::vector shapes = map_to_vector(examples, [](const Tensor& x) { return x.shape(); });
  Trace fixed = trace_of(record_examples("export_onnx", function, examples, target));
  const FitSizes sizes = sizes_for_fit(fixed);

  const auto generalise = [&](const BatchAxes& axes, int64_t example_batch) -> std::optional<Trace> {
    // Empty if the function does not take that size. The input `single` keeps the example's.
    const auto trace_at = [&](int64_t batch, size_t single = SIZE_MAX) -> std::optional<Trace> {
      std::vector<Shape> resized = shapes;
      for (size_t i = 0; i < axes.size(); ++i) {
        if (axes[i] >= 0 && i != single) resized[i][axes[i]] = batch;
      }
      try {
        return with_constants_of(
            fixed, trace_of(record_for_export("export_onnx", function, examples, resized, target)));
      } catch (const std::exception&) {
        return std::nullopt;
      }
    };
    std::array<Trace, 4> traces;
    for (size_t i = 0; i < traces.size(); ++i) {
      std::optional<Trace> traced = trace_at(sizes[i]);
      if (!traced || (i > 0 && !same_nodes(traces[0], *traced))) return std::nullopt;
      traces[i] = std::move(*traced);
    }
    std::optional<Trace> fitted = fit_trace(sizes, traces);
    if (!fitted || !has_fixed_images(*fitted) || !agrees_at(example_batch, *fitted, fixed))
      return std::nullopt;
    for (const int64_t batch : kCheckedBatchSizes) {
      const std::optional<Trace> traced = trace_at(batch);
      if (!traced && batch == std::max<int64_t>(fitted->least_batch, 1) && batch < kMaxLeastBatch) {
        fitted->least_batch = batch + 1;
      } else if (!traced || !agrees_at(batch, *fitted, *traced)) {
        return std::nullopt;
      }
    }
    // Beside a batch of 1, an axis of size 1 may be meant as either the batch or one that all samples share.
    if (example_batch == 1 && std::ranges::count(axes, -1) + 1 < std::ssize(axes)) {
      for (size_t i = 0; i < axes.size(); ++i) {
        if (axes[i] < 0) continue;
        const std::optional<Trace> single = trace_at(sizes[0], i);
        if (single && broadcasts_at(sizes[0], *fitted, *single)) fitted->broadcast_inputs.insert(i);
      }
    }
    return fitted;
  };

  // In matmul(x, weight), the weight's first axis reaches no output, and its last gives the output a second
  // free axis. Such a choice is the last resort.
  std::optional<Trace> unlikely;
  // A recurrent layer loops over the first axis of [length, batch, inputs].
  for (const auto& [lead_axis, least_rank] : {std::pair(0, 1), std::pair(1, 3)}) {
    std::set<BatchAxes> tried;
    for (size_t lead = 0; lead < shapes.size(); ++lead) {
      if (shapes[lead].rank() < least_rank) continue;
      for (const BatchAxes& axes : choices_of_axes(shapes, lead, lead_axis)) {
        if (tried.size() >= 2 * kMaxChoices || !tried.insert(axes).second) continue;
        std::optional<Trace> fitted = generalise(axes, shapes[lead][lead_axis]);
        if (!fitted) continue;
        const int64_t free_axes = free_output_axes(*fitted);
        if (free_axes == 1 || (free_axes > 1 && std::ranges::max(axes) == 0)) return std::move(*fitted);
        if (!unlikely) unlikely = std::move(fitted);
        if (free_axes == 0) break;
      }
    }
    if (unlikely) return std::move(*unlikely);
  }
  return fixed;
}

}  // namespace tachy::detail
