#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/ops/group_norm.h>
#include <tachy/core/ops/pool.h>

namespace tachy::detail {
namespace {

bool is_image(const Layout& x) { return x.rank() == 3 || x.rank() == 4; }

bool is_channel_norm(const Instruction& op) {
  return is_batch_norm(op, ops::norm) || is_batch_norm(op, ops::norm_grad) || op.is(ops::channel_moments) ||
         op.is(ops::group_norm) || op.is(ops::group_norm_grad);
}

bool is_pooling(const Instruction& op) {
  return op.is(ops::max_pool2d) || op.is(ops::max_unpool2d) || op.is(ops::avg_pool2d) ||
         op.is(ops::avg_unpool2d);
}

/// Whether the op walks its operands in the order of their axes, and does the same with those in any order.
bool follows_axes(const Instruction& op) {
  // A lookup of whole images or channels is a copy of long runs in NCHW too.
  const bool indexes_pixels = (op.is(ops::take) || op.is(ops::scatter_add)) && axis_of(op.attrs) > 1 &&
                              op.outputs[0].layout.rank() == 4;
  return op.has(kElementwise) || op.is(ops::concatenate) || op.is(ops::unslice) || indexes_pixels;
}

/// Calls `visit` on each operand that may have its channels last, and that should if the others do.
template <class Visit>
void for_each_image(const LayoutPreferences& preferences, const Instruction& op, const Visit& visit) {
  const bool is_convolution = op.has(kConvolution);
  if (!is_convolution && !is_channel_norm(op) && !is_pooling(op) && !follows_axes(op)) return;
  const Value* weight = !is_convolution || preferences.includes_weights ? nullptr
                        : op.is(ops::conv2d_weight_grad)                ? &op.outputs[0]
                                                                        : &op.inputs[1];
  for (const auto* values : {&op.inputs, &op.outputs}) {
    for (const Value& value : *values) {
      if (&value != weight && is_image(value.layout)) visit(value);
    }
  }
}

/// A view of the dense image `whole`, once that has its channels last. Strides can express it only if each of
/// its axes stays within the batch, the channels or the pixels.
std::optional<Layout> with_channels_last(Layout view, const Shape& whole) {
  const int64_t pixels = whole.numel() / (whole[0] * whole[1]);
  const std::array sizes{whole[0], whole[1], pixels};
  const std::array<int64_t, 3> before{whole[1] * pixels, pixels, 1};
  const std::array<int64_t, 3> after{whole[1] * pixels, 1, whole[1]};
  std::array last{view.offset / before[0], view.offset / pixels % whole[1], view.offset % pixels};
  view.offset = last[0] * after[0] + last[1] * after[1] + last[2] * after[2];
  for (int axis = 0; axis < view.rank(); ++axis) {
    int64_t& stride = view.strides[axis];
    const size_t along = stride >= before[0] ? 0 : stride >= before[1] ? 1 : 2;
    if (view.shape[axis] > 1 && stride % before[along] != 0) return std::nullopt;
    last[along] += (view.shape[axis] - 1) * (stride / before[along]);
    if (last[along] >= sizes[along]) return std::nullopt;
    stride = stride / before[along] * after[along];
  }
  return view;
}

bool wants_channels_last(const LayoutPreferences& preferences, const Instruction& conv) {
  const ImageLayout layout = conv.attrs.as<ConvAttrs>().options.layout;
  return (layout == ImageLayout::automatic ? preferences.of_convolution(conv) : layout) == ImageLayout::nhwc;
}

/// The shape of each buffer whose layout may change: its writer takes any strides, and its readers' views can
/// follow.
std::vector<std::optional<Shape>> free_buffers(const Graph& graph, const Usage& usage,
                                               const LayoutPreferences& preferences) {
  std::vector<std::optional<Shape>> wholes(graph.buffers.size());
  for (const Instruction& op : graph.code) {
    for (const auto& [buffer, view] : op.inputs) {
      if (wholes[buffer] && (op.has(kFixedLayout) || !with_channels_last(view, *wholes[buffer])))
        wholes[buffer].reset();
    }
    for (const Value& whole : op.outputs) {
      bool can_write = false;
      for_each_image(preferences, op, [&](const Value& image) { can_write |= &image == &whole; });
      if (can_write && usage.is_fixed(whole.buffer) && whole.layout.is_dense() && whole.layout.numel() > 0)
        wholes[whole.buffer] = whole.layout.shape;
    }
  }
  return wholes;
}

/// Puts a copy between a convolution and a weight, or a weight's gradient, whose layout is not free. The
/// forward and backward convolutions then share the copy, and it can join other copies in one launch.
void copy_fixed_weights(Graph& graph, const LayoutPreferences& preferences) {
  static const OpDef kCopy{"copy", kElementwise};
  const Usage usage(graph);
  std::vector<Instruction> code;
  const std::vector wholes = free_buffers(graph, usage, preferences);
  // The position and the instruction of each weight's latest copy, keyed by the weight's buffer and offset.
  std::map<std::pair<int, int64_t>, std::pair<size_t, Instruction>> copies;
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction op = graph.code[i];
    const bool writes = op.is(ops::conv2d_weight_grad);
    Value* weight = !op.has(kConvolution) ? nullptr : writes ? &op.outputs[0] : &op.inputs[1];
    if (weight == nullptr || !wants_channels_last(preferences, op) || wholes[weight->buffer] ||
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

/// Makes axis 1 of each image its last, for an op that follows its axes.
void move_channels_to_end(Instruction& op) {
  for (auto* values : {&op.inputs, &op.outputs}) {
    for (auto& [buffer, layout] : *values) {
      if (!is_image(layout)) continue;
      for (Shape* list : {&layout.shape, &layout.strides}) {
        list->push_back((*list)[1]);
        list->erase(1);
      }
    }
  }
  const auto moved = [&](auto attrs) {
    attrs.axis = attrs.axis == 1 ? op.outputs[0].layout.rank() - 1 : std::max(attrs.axis - 1, 0);
    return attrs;
  };
  if (op.is(ops::concatenate) || op.is(ops::take) || op.is(ops::scatter_add))
    op.attrs = moved(op.attrs.as<AxisAttrs>());
  if (op.is(ops::unslice)) op.attrs = moved(op.attrs.as<SliceAttrs>());
}

}  // namespace

// Channels-last starts at convolutions and norms, and spreads through the ops between them.
void store_channels_last(Graph& graph, const LayoutPreferences& preferences) {
  const auto is_origin = [&](const Instruction& op) {
    return op.has(kConvolution) || (preferences.includes_norms && is_channel_norm(op));
  };
  if (std::ranges::none_of(graph.code, is_origin)) return;
  if (preferences.includes_weights) copy_fixed_weights(graph, preferences);
  const Usage usage(graph);
  const std::vector wholes = free_buffers(graph, usage, preferences);
  std::vector<bool> chosen(graph.buffers.size());
  std::vector<bool> pinned(graph.buffers.size());
  for (const Instruction& op : graph.code) {
    if (!op.has(kConvolution) || wants_channels_last(preferences, op)) continue;
    for_each_image(preferences, op, [&](const Value& image) { pinned[image.buffer] = true; });
  }
  // Whether axis 1 of a view of a free buffer is that buffer's own.
  const auto keeps_channels = [&](const Value& value) {
    const Shape& whole = *wholes[value.buffer];
    return value.layout.strides[1] * whole[0] * whole[1] == whole.numel();
  };
  std::vector<int> pending;
  const auto consider = [&](const Value& value) {
    if (chosen[value.buffer] || pinned[value.buffer] || !wholes[value.buffer] || !keeps_channels(value))
      return;
    chosen[value.buffer] = true;
    pending.push_back(value.buffer);
  };
  for (const Instruction& op : graph.code) {
    if (is_origin(op)) for_each_image(preferences, op, consider);
  }
  std::vector<bool> visited(graph.code.size());
  while (!pending.empty()) {
    const int buffer = pending.back();
    pending.pop_back();
    for (const auto users : {usage.writers(buffer), usage.readers(buffer)}) {
      for (const size_t user : users) {
        const Instruction& op = graph.code[user];
        if (visited[user] || op.has(kConvolution)) continue;
        for_each_image(preferences, op, [&](const Value& image) {
          if (image.buffer == buffer && keeps_channels(image)) visited[user] = true;
        });
        if (visited[user]) for_each_image(preferences, op, consider);
      }
    }
  }

  for (Instruction& op : graph.code) {
    for (auto* values : {&op.inputs, &op.outputs}) {
      for (auto& [buffer, layout] : *values) {
        if (!chosen[buffer]) continue;
        const Shape& whole = *wholes[buffer];
        layout = layout.shape == whole && layout.is_dense() ? channels_last(whole, layout.dtype)
                                                            : *with_channels_last(layout, whole);
      }
    }
    if (follows_axes(op) && chosen[op.outputs.front().buffer]) move_channels_to_end(op);
  }
}

}  // namespace tachy::detail
