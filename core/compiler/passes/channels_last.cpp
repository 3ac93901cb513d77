#include <algorithm>
#include <map>
#include <utility>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/ops/group_norm.h>

namespace tachy::detail {
namespace {

/// Calls `visit` on each operand that the op's kernels want with its channels last.
template <class Visit>
void for_each_image(const LayoutPreferences& preferences, const Instruction& op, const Visit& visit) {
  const bool is_norm = is_batch_norm(op, ops::norm) || is_batch_norm(op, ops::norm_grad) ||
                       op.is(ops::channel_moments) || op.is(ops::group_norm) || op.is(ops::group_norm_grad);
  if (!is_norm && !op.has(kConvolution)) return;
  const Value* weight = is_norm || preferences.includes_weights ? nullptr
                        : op.is(ops::conv2d_weight_grad)        ? &op.outputs[0]
                                                                : &op.inputs[1];
  for (const auto* values : {&op.inputs, &op.outputs}) {
    for (const Value& value : *values) {
      if (&value != weight && value.layout.rank() == 4) visit(value);
    }
  }
}

bool wants_channels_last(const LayoutPreferences& preferences, const Instruction& conv) {
  const ImageLayout layout = conv.attrs.as<ConvAttrs>().options.layout;
  return (layout == ImageLayout::automatic ? preferences.of_convolution(conv) : layout) == ImageLayout::nhwc;
}

/// Whether each buffer's layout may change: its writer takes any strides, and no reader uses a view of it.
std::vector<bool> free_buffers(const Graph& graph, const Usage& usage, const LayoutPreferences& preferences) {
  std::vector<const Value*> wholes(graph.buffers.size());
  for (const Instruction& op : graph.code) {
    for (const Value& x : op.inputs) {
      if (wholes[x.buffer] != nullptr && (op.has(kFixedLayout) || x != *wholes[x.buffer]))
        wholes[x.buffer] = nullptr;
    }
    for (const Value& whole : op.outputs) {
      bool can_write = op.has(kElementwise) && whole.layout.rank() == 4;
      for_each_image(preferences, op, [&](const Value& image) { can_write |= &image == &whole; });
      if (can_write && usage.is_fixed(whole.buffer)) wholes[whole.buffer] = &whole;
    }
  }
  return {wholes.begin(), wholes.end()};
}

/// Puts a copy between a convolution and a weight, or a weight's gradient, whose layout is not free. The
/// forward and backward convolutions then share the copy, and it can join other copies in one launch.
void copy_fixed_weights(Graph& graph, const LayoutPreferences& preferences) {
  static const OpDef kCopy{"copy", kElementwise};
  const Usage usage(graph);
  std::vector<Instruction> code;
  const std::vector<bool> is_free = free_buffers(graph, usage, preferences);
  // The position and the instruction of each weight's latest copy, keyed by the weight's buffer and offset.
  std::map<std::pair<int, int64_t>, std::pair<size_t, Instruction>> copies;
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction op = graph.code[i];
    const bool writes = op.is(ops::conv2d_weight_grad);
    Value* weight = !op.has(kConvolution) ? nullptr : writes ? &op.outputs[0] : &op.inputs[1];
    if (weight == nullptr || !wants_channels_last(preferences, op) || is_free[weight->buffer] ||
        channels_last(weight->layout.shape, weight->layout.dtype).is_dense()) {
      code.push_back(op);
      continue;
    }
    const Layout dense = Layout::dense(weight->layout.shape, weight->layout.dtype);
    const auto new_value = [&] {
      return graph.add_buffer({Buffer::Kind::temporary, dense.extent_bytes()}, dense);
    };
    const Attrs attrs = Formula::single(Fn::copy);
    if (writes) {
      const Value target = std::exchange(*weight, new_value());
      code.insert(code.end(), {op, {&kCopy, attrs, {*weight}, {target}}});
      continue;
    }
    auto& [made_at, copy] = copies[{weight->buffer, weight->layout.offset}];
    if (copy.op == nullptr || copy.inputs[0] != *weight ||
        usage.is_written_between(weight->buffer, made_at, i)) {
      made_at = i;
      copy = code.emplace_back(Instruction{&kCopy, attrs, {*weight}, {new_value()}});
    }
    *weight = copy.outputs[0];
    code.push_back(op);
  }
  graph.code = std::move(code);
}

void move_channels_to_end(Layout& layout) {
  for (Shape* list : {&layout.shape, &layout.strides}) {
    list->push_back((*list)[1]);
    list->erase(1);
  }
}

}  // namespace

// Channels-last starts at convolutions and norms, and spreads through the elementwise ops between them.
void store_channels_last(Graph& graph, const LayoutPreferences& preferences) {
  if (preferences.includes_weights) copy_fixed_weights(graph, preferences);
  const Usage usage(graph);
  const std::vector<bool> is_free = free_buffers(graph, usage, preferences);
  std::vector<bool> chosen(graph.buffers.size());
  std::vector<bool> pinned(graph.buffers.size());
  for (const Instruction& op : graph.code) {
    if (!op.has(kConvolution) || wants_channels_last(preferences, op)) continue;
    for_each_image(preferences, op, [&](const Value& image) { pinned[image.buffer] = true; });
  }
  std::vector<int> pending;
  const auto consider = [&](const Value& value) {
    if (chosen[value.buffer] || pinned[value.buffer] || !is_free[value.buffer]) return;
    chosen[value.buffer] = true;
    pending.push_back(value.buffer);
  };
  for (const Instruction& op : graph.code) {
    if (op.has(kConvolution) || preferences.includes_norms) for_each_image(preferences, op, consider);
  }
  while (!pending.empty()) {
    const int buffer = pending.back();
    pending.pop_back();
    for (const auto users : {usage.writers(buffer), usage.readers(buffer)}) {
      for (const size_t user : users) {
        if (!graph.code[user].has(kConvolution)) for_each_image(preferences, graph.code[user], consider);
        if (!graph.code[user].has(kElementwise)) continue;
        std::ranges::for_each(graph.code[user].inputs, consider);
        consider(graph.code[user].outputs.front());
      }
    }
  }

  for (Instruction& op : graph.code) {
    // An elementwise op walks its operands in the order of their axes.
    const bool reorder = op.has(kElementwise) && chosen[op.outputs.front().buffer];
    for (auto* values : {&op.inputs, &op.outputs}) {
      for (auto& [buffer, layout] : *values) {
        if (chosen[buffer]) layout = channels_last(layout.shape, layout.dtype);
        if (reorder) move_channels_to_end(layout);
      }
    }
  }
}

}  // namespace tachy::detail
