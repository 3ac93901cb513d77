#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

constexpr int kNormInputs = kNormVariance + 1;

/// The vector that `x` broadcasts to all its pixels, if it is such a broadcast.
std::optional<Value> channel_vector(const Value& x) {
  Layout first_channel = x.layout;
  first_channel.shape[1] = 1;
  if (!first_channel.is_scalar()) return std::nullopt;
  return Value{x.buffer, {x.layout.dtype, {x.layout.shape[1]}, {x.layout.strides[1]}, x.layout.offset}};
}

/// `op` with its operands reshaped to `shape`, if it is elementwise and strides can express that. A 1-D
/// convolution's followers lack its axis of rows.
Instruction in_shape(const Instruction& op, const Shape& shape) {
  if (!op.has(kElementwise) || op.outputs.front().layout.numel() != shape.numel()) return op;
  Instruction changed = op;
  for (auto* values : {&changed.inputs, &changed.outputs}) {
    for (Value& value : *values) {
      if (value.layout.shape == shape) continue;
      const std::optional<Layout> layout = reshaped(value.layout, shape);
      if (!layout) return op;
      value.layout = *layout;
    }
  }
  return changed;
}

/// Fuses `next`, which reads the first output of `op`, into `op`. Returns whether it could.
bool absorb(Instruction& op, const Instruction& next, bool takes_relu_grad) {
  const Value& own = op.outputs.front();
  if (next.in_place || std::ranges::count(next.inputs, own) != 1 ||
      std::ranges::count(next.inputs, own.buffer, &Value::buffer) != 1) {
    return false;
  }
  const auto append_addend = [&] { op.inputs.push_back(next.inputs[next.inputs[0] == own ? 1 : 0]); };
  if (op.has(kConvolution)) {
    ConvAttrs attrs = op.attrs.as<ConvAttrs>();
    const bool is_dense = attrs.options.groups == 1;
    if (attrs.relu_grad || (op.is(ops::conv2d_input_grad) && !is_dense && !next.is(Fn::add))) return false;
    const bool adds = next.is(Fn::add) && !attrs.addend && !attrs.normalises && !attrs.relu;
    const auto bias =
        adds && !attrs.bias ? channel_vector(next.inputs[next.inputs[0] == own ? 1 : 0]) : std::nullopt;
    if (bias) {
      attrs.bias = true;
      op.inputs.push_back(*bias);
    } else if (takes_relu_grad && is_dense && next.is(Fn::relu_grad) && next.inputs[0] == own) {
      attrs.relu_grad = true;
      op.inputs.push_back(next.inputs[1]);
    } else if (adds) {
      attrs.addend = true;
      append_addend();
    } else if (is_batch_norm(next, ops::norm) && next.inputs.front() == own && !attrs.normalises &&
               !attrs.relu) {
      attrs.normalises = true;
      attrs.epsilon = next.attrs.as<NormAttrs>().epsilon;
      op.inputs.insert(op.inputs.end(), next.inputs.begin() + 1, next.inputs.end());
    } else if (next.is(Fn::relu) && !attrs.relu) {
      attrs.relu = true;
    } else {
      return false;
    }
    op.attrs = attrs;
  } else {
    NormAttrs attrs = op.attrs.as<NormAttrs>();
    if (next.is(Fn::add) && !attrs.addend && (!attrs.relu || op.is(ops::norm_grad))) {
      attrs.addend = true;
      append_addend();
    } else if (next.is(Fn::relu) && op.is(ops::norm) && !attrs.relu) {
      attrs.relu = true;
    } else {
      return false;
    }
    op.attrs = attrs;
  }
  op.outputs.front() = next.outputs.front();
  return true;
}

// A fused op replaces the later of its two ops, so the loop reaches it again and may extend it.
void fuse_followers(Graph& graph, bool (*can_fuse)(const Instruction&), bool takes_relu_grad) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& op = graph.code[i];
    if (!op.is(ops::conv2d) && !op.is(ops::conv2d_input_grad) && !is_batch_norm(op, ops::norm) &&
        !is_batch_norm(op, ops::norm_grad))
      continue;
    const int buffer = op.outputs.front().buffer;
    if (!can_fuse(op) || !usage.is_fixed(buffer) || usage.readers(buffer).size() != 1) continue;
    const size_t reader = usage.readers(buffer).front();
    const auto can_wait = [&](const Value& x) {
      const std::span<const size_t> readers = usage.readers(x.buffer);
      return !usage.is_written_between(x.buffer, i, reader + 1) &&
             (x.buffer == buffer || readers.empty() || readers.front() > reader);
    };
    Instruction& next = graph.code[reader];
    // A convolution cannot absorb a batch norm that already has a fused addition or ReLU.
    const bool is_plain =
        !next.is(ops::norm) || (next.inputs.size() == kNormInputs && !next.attrs.as<NormAttrs>().relu);
    if (is_plain && usage.can_sink(i, reader) && std::ranges::all_of(op.outputs, can_wait) &&
        absorb(op, op.has(kConvolution) ? in_shape(next, op.outputs.front().layout.shape) : next,
               takes_relu_grad)) {
      next = std::exchange(op, {});
    }
  }
}

/// Fuses a ReLU's gradient into that of the batch norm before it, which recomputes the ReLU's mask from x.
void fuse_relu_gradients(Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& op = graph.code[i];
    if (!is_batch_norm(op, ops::norm_grad)) continue;
    Value& incoming = op.inputs[kNormInputs];
    if (!usage.is_fixed(incoming.buffer) || usage.readers(incoming.buffer).size() != 1) continue;
    const size_t gate_at = usage.writers(incoming.buffer).front();
    Instruction& gate = graph.code[gate_at];
    if (!gate.is(Fn::relu_grad) || gate.outputs.front() != incoming ||
        !usage.is_fixed(gate.inputs[1].buffer) || !usage.can_sink(gate_at, i) ||
        std::ranges::count(op.inputs, incoming.buffer, &Value::buffer) != 1) {
      continue;
    }
    const size_t forward_at = usage.writers(gate.inputs[1].buffer).front();
    const Instruction& forward = graph.code[forward_at];
    if (!forward.is(ops::norm) || forward.outputs.front() != gate.inputs[1] ||
        !usage.can_sink(forward_at, i) ||
        !std::ranges::equal(forward.inputs, std::span(op.inputs).first(kNormInputs))) {
      continue;
    }
    NormAttrs attrs = op.attrs.as<NormAttrs>();
    if (!forward.attrs.as<NormAttrs>().relu || forward.attrs.as<NormAttrs>().epsilon != attrs.epsilon)
      continue;
    attrs.relu = true;
    op.attrs = attrs;
    incoming = gate.inputs[0];
    gate = {};
  }
}

}  // namespace

void fuse_image_ops(Graph& graph, bool (*can_fuse)(const Instruction&)) {
  fuse_followers(graph, can_fuse, false);
  // A batch norm has the first choice of a ReLU's gradient, since it need not read the ReLU's result.
  fuse_relu_gradients(graph);
  fuse_followers(graph, can_fuse, true);
}

}  // namespace tachy::detail
