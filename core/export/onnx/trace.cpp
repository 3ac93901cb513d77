// Turns a recording, which reads and writes views of buffers, into a Trace.

#include <algorithm>
#include <map>
#include <numeric>

#include <tachy/core/detail/fail.h>
#include <tachy/core/export/onnx/trace.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/views.h>

namespace tachy::detail {

const OpDef trace_ops::input{"input"};
const OpDef trace_ops::constant{"constant"};
const OpDef trace_ops::positions{"positions"};

namespace {

class TraceBuilder {
 public:
  explicit TraceBuilder(const Graph& graph) : graph_(graph), buffers_(graph.buffers.size()) {}

  Trace build() && {
    for (const Value& argument : graph_.arguments)
      buffers_[argument.buffer].whole = add(trace_ops::input, {}, argument.layout);
    for (const Instruction& step : graph_.code) {
      if (step.has(kView)) {
        add_views(step);
      } else if (step.in_place) {
        write(step.outputs[0], written_value(step));
      } else {
        buffers_[step.outputs[0].buffer].whole = add_op(step);
      }
    }
    for (const Value& result : graph_.results) trace_.outputs.push_back(read(result));
    drop_dead_nodes();
    return std::move(trace_);
  }

 private:
  using Key = std::vector<int64_t>;

  /// The nodes that hold a buffer's current contents, and the views that were taken since it was written.
  struct Contents {
    int whole = -1;
    std::map<Key, int> views;
  };

  static Key key_of(const Layout& layout) {
    Key key{layout.offset};
    for (int axis = 0; axis < layout.rank(); ++axis)
      key.insert(key.end(), {layout.shape[axis], layout.shape[axis] == 1 ? 0 : layout.strides[axis]});
    return key;
  }

  Layout result_of(int node) const {
    return Layout::dense(shape_at(trace_.nodes[node].shape, 0), trace_.nodes[node].dtype);
  }

  int add(const OpDef& op, std::vector<int> inputs, const Layout& result, Attrs attrs = {},
          std::vector<SymNumber> numbers = {}) {
    trace_.nodes.push_back({&op, std::move(inputs), result.dtype, fixed_shape(result.shape), std::move(attrs),
                            std::move(numbers)});
    return static_cast<int>(trace_.nodes.size()) - 1;
  }

  int with_shape(int node, const Shape& shape) {
    const Layout old = result_of(node);
    return old.shape == shape ? node : add(ops::reshape, {node}, Layout::dense(shape, old.dtype));
  }

  int flat(int node) { return with_shape(node, {result_of(node).numel()}); }

  int add_op(const Instruction& step) {
    const Layout& result = step.outputs[0].layout;
    if (step.outputs.size() > 1) refuse("export_onnx: ONNX has no op for {}", step.op->name);
    std::vector inputs = map_to_vector(step.inputs, [&](const Value& x) { return read(x); });
    if (step.is(Fn::copy) && step.inputs[0].layout.dtype == result.dtype) return inputs[0];
    if (step.is(ops::fill)) {
      const auto& [integer, real] = step.attrs.as<FillAttrs>();
      const double value = integer ? static_cast<double>(*integer) : real.value;
      if (!integer || std::abs(value) < 0x1p53) return add(ops::fill, {}, result, {}, {value});
    }
    if (step.is(ops::range)) {
      const auto& [first, stride] = step.attrs.as<RangeAttrs>();
      return add(ops::range, {}, result, {}, {first.value, stride.value});
    }
    // A mean's divisor follows from the shapes.
    const Attrs attrs = step.is(ops::mean) ? ReduceAttrs{step.attrs.as<ReduceAttrs>().axes} : step.attrs;
    return add(*step.op, std::move(inputs), result, attrs);
  }

  /// Views of any other kind are left to read(), which gathers their elements.
  void add_views(const Instruction& step) {
    int64_t start = 0;
    for (const Value& view : step.outputs) {
      const auto add_slice = [&](int axis, int64_t first, int64_t stride) {
        start += view.layout.shape[axis];
        return add(ops::slice, {read(step.inputs[0])}, view.layout, AxisAttrs{axis},
                   {static_cast<double>(first), static_cast<double>(stride)});
      };
      int node = -1;
      if (step.is(ops::slice)) {
        const auto& attrs = step.attrs.as<SliceAttrs>();
        node = add_slice(attrs.axis, attrs.start, attrs.step);
      } else if (step.is(ops::split)) {
        node = add_slice(axis_of(step.attrs), start, 1);
      } else if (step.is(ops::reshape) || step.is(ops::permute) || step.is(ops::broadcast_to)) {
        node = add(*step.op, {read(step.inputs[0])}, view.layout, step.attrs);
      }
      if (node >= 0) buffers_[view.buffer].views.try_emplace(key_of(view.layout), node);
    }
  }

  bool is_whole(const Value& view) const {
    const int whole = buffers_[view.buffer].whole;
    return whole >= 0 && view.layout.is_dense() && view.layout.numel() == result_of(whole).numel();
  }

  int positions_of(const Layout& view) {
    std::vector<SymNumber> numbers{static_cast<double>(view.offset)};
    for (int axis = 0; axis < view.rank(); ++axis)
      numbers.emplace_back(view.shape[axis] == 1 ? 0 : static_cast<double>(view.strides[axis]));
    return flat(add(trace_ops::positions, {}, Layout::dense(view.shape, DType::int64), {}, numbers));
  }

  /// The node that holds the view's current values.
  int read(const Value& view) {
    const Layout& layout = view.layout;
    if (layout.numel() == 0) return add(ops::fill, {}, layout, {}, {0.0});  // no op computes it
    Contents& contents = buffers_[view.buffer];
    if (is_whole(view)) return with_shape(contents.whole, layout.shape);
    const auto [entry, is_new] = contents.views.try_emplace(key_of(layout));
    if (!is_new) return entry->second;
    if (contents.whole < 0) return entry->second = add_captured(view);
    const int taken = add(ops::take, {flat(contents.whole), positions_of(layout)},
                          Layout::dense({layout.numel()}, layout.dtype), AxisAttrs{0});
    return entry->second = with_shape(taken, layout.shape);
  }

  /// A constant in the order of its memory and without repeats, so that all its transposes share it.
  int add_captured(const Value& view) {
    Layout distinct = view.layout;
    for (int axis = 0; axis < distinct.rank(); ++axis) {
      if (distinct.strides[axis] == 0) distinct.shape[axis] = 1;
    }
    std::vector<int64_t> order(distinct.rank());
    std::iota(order.begin(), order.end(), 0);
    if (!distinct.is_dense())
      std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return distinct.strides[axis]; });
    Layout stored = distinct;
    for (int axis = 0; axis < stored.rank(); ++axis) {
      stored.shape[axis] = distinct.shape[order[axis]];
      stored.strides[axis] = distinct.strides[order[axis]];
    }
    Key key = key_of(stored.is_dense() ? Layout{stored.dtype, {stored.numel()}, {1}, stored.offset} : stored);
    key.push_back(view.buffer);
    const auto [entry, is_new] = constants_.try_emplace(std::move(key));
    if (is_new) {
      entry->second = add(trace_ops::constant, {}, stored);
      trace_.nodes.back().tensor = make_tensor(graph_.buffers[view.buffer].storage, stored);
    }
    int node = with_shape(entry->second, stored.shape);
    if (!std::ranges::is_sorted(order)) node = add(ops::permute, {node}, distinct, PermuteAttrs{order});
    return distinct.shape == view.layout.shape ? node : add(ops::broadcast_to, {node}, view.layout);
  }

  /// The values that an in-place op leaves in its target.
  int written_value(const Instruction& step) {
    if (step.is(Fn::copy)) return add_op(step);
    if (!step.is(ops::put)) refuse("export_onnx: ONNX has no op for {}", step.op->name);
    return add(ops::put, {read(step.outputs[0]), read(step.inputs[0]), read(step.inputs[1])},
               step.outputs[0].layout, step.attrs);
  }

  void write(const Value& target, int values) {
    Contents& contents = buffers_[target.buffer];
    if (!is_whole(target)) {
      const int old = flat(contents.whole);
      values = add(ops::put, {old, positions_of(target.layout), flat(values)}, result_of(old), AxisAttrs{0});
    }
    contents = {values, {}};
  }

  void drop_dead_nodes() {
    std::vector<TraceNode> all = std::exchange(trace_.nodes, {});
    std::vector<bool> is_live(all.size());
    std::fill_n(is_live.begin(), graph_.arguments.size(), true);
    for (const int output : trace_.outputs) is_live[output] = true;
    for (size_t i = all.size(); i-- > 0;) {
      for (const int input : all[i].inputs) is_live[input] = is_live[input] || is_live[i];
    }
    std::vector<int> moved_to(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      if (!is_live[i]) continue;
      moved_to[i] = static_cast<int>(trace_.nodes.size());
      for (int& input : all[i].inputs) input = moved_to[input];
      trace_.nodes.push_back(std::move(all[i]));
    }
    for (int& output : trace_.outputs) output = moved_to[output];
  }

  const Graph& graph_;
  std::vector<Contents> buffers_;
  std::map<Key, int> constants_;
  Trace trace_;
};

}  // namespace

const SymNumber* Trace::number_in(int node) const {
  while (nodes[node].op->has(kView)) node = nodes[node].inputs[0];
  return nodes[node].is(ops::fill) && !nodes[node].numbers.empty() ? &nodes[node].numbers.front() : nullptr;
}

SymShape fixed_shape(const Shape& shape) {
  SymShape sizes;
  for (const int64_t size : shape) sizes.emplace_back(static_cast<double>(size));
  return sizes;
}

Shape shape_at(const SymShape& shape, int64_t batch) {
  Shape sizes;
  for (const SymNumber& size : shape) sizes.push_back(static_cast<int64_t>(size.at(batch)));
  return sizes;
}

Trace trace_of(const Graph& graph) { return TraceBuilder(graph).build(); }

}  // namespace tachy::detail
