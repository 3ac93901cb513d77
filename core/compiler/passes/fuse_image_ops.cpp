#include <algorithm>
#include <span>
#include <utility>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/ops/image_schema.h>

namespace tachy::detail {
namespace {

/// x, mean, variance, weight and bias.
constexpr int kNormInputs = 5;

/// Makes `next`, which reads the first output of `op`, a part of `op`, if that fits.
bool absorb(Instruction& op, const Instruction& next) {
  const Value& own = op.outputs.front();
  if (next.in_place || std::ranges::count(next.inputs, own) != 1 ||
      std::ranges::count(next.inputs, own.buffer, &Value::buffer) != 1) {
    return false;
  }
  const auto append_addend = [&] { op.inputs.push_back(next.inputs[next.inputs[0] == own ? 1 : 0]); };
  if (op.is("conv2d_input_grad") && !next.is("add")) return false;
  if (is_conv(*op.op)) {
    ConvAttrs attrs = ConvAttrs::from(op.attrs);
    if (next.is("add") && !attrs.addend && !attrs.normalises && !attrs.relu) {
      attrs.addend = true;
      append_addend();
    } else if (next.is("batch_norm") && next.inputs.front() == own && !attrs.normalises && !attrs.relu) {
      attrs.normalises = true;
      attrs.epsilon = NormAttrs::from(next.attrs).epsilon;
      op.inputs.insert(op.inputs.end(), next.inputs.begin() + 1, next.inputs.end());
    } else if (next.is("relu") && !attrs.relu) {
      attrs.relu = true;
    } else {
      return false;
    }
    op.attrs = attrs.attrs();
  } else {
    NormAttrs attrs = NormAttrs::from(op.attrs);
    if (next.is("add") && !attrs.addend && (!attrs.relu || op.is("batch_norm_grad"))) {
      attrs.addend = true;
      append_addend();
    } else if (next.is("relu") && op.is("batch_norm") && !attrs.relu) {
      attrs.relu = true;
    } else {
      return false;
    }
    op.attrs = attrs.attrs();
  }
  op.outputs.front() = next.outputs.front();
  return true;
}

// The fused op takes the place of the later one, where the loop meets it again.
void fuse_followers(Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& op = graph.code[i];
    if (!op.is("conv2d") && !op.is("conv2d_input_grad") && !op.is("batch_norm") && !op.is("batch_norm_grad"))
      continue;
    const int buffer = op.outputs.front().buffer;
    // A GPU's convolutions are a library's. The CPU would skip a rounding to bfloat16.
    const bool can_fuse =
        is_gpu(graph.device) ? !is_conv(*op.op) : op.outputs.front().layout.dtype != DType::bfloat16;
    if (!can_fuse || !usage.is_fixed(buffer) || usage.readers(buffer).size() != 1) continue;
    const size_t reader = usage.readers(buffer).front();
    const auto can_wait = [&](const Value& x) {
      const std::span<const size_t> readers = usage.readers(x.buffer);
      return !usage.is_written_between(x.buffer, i, reader + 1) &&
             (x.buffer == buffer || readers.empty() || readers.front() > reader);
    };
    Instruction& next = graph.code[reader];
    // A batch norm that is already fused came by an earlier turn, and has more inputs than this looks for.
    const bool is_plain =
        !next.is("batch_norm") || (next.inputs.size() == kNormInputs && !NormAttrs::from(next.attrs).relu);
    if (is_plain && usage.can_sink(i, reader) && std::ranges::all_of(op.outputs, can_wait) &&
        absorb(op, next)) {
      next = std::exchange(op, {});
    }
  }
}

/// Has a batch norm's gradient work out from x which elements its ReLU let through, and not read them.
void fuse_relu_gradients(Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& op = graph.code[i];
    if (!op.is("batch_norm_grad")) continue;
    Value& incoming = op.inputs[kNormInputs];
    if (!usage.is_fixed(incoming.buffer) || usage.readers(incoming.buffer).size() != 1) continue;
    const size_t gate_at = usage.writers(incoming.buffer).front();
    Instruction& gate = graph.code[gate_at];
    if (!gate.is("relu_grad") || gate.outputs.front() != incoming || !usage.is_fixed(gate.inputs[1].buffer) ||
        !usage.can_sink(gate_at, i) || std::ranges::count(op.inputs, incoming.buffer, &Value::buffer) != 1) {
      continue;
    }
    const size_t forward_at = usage.writers(gate.inputs[1].buffer).front();
    const Instruction& forward = graph.code[forward_at];
    if (!forward.is("batch_norm") || forward.outputs.front() != gate.inputs[1] ||
        !usage.can_sink(forward_at, i) ||
        !std::ranges::equal(forward.inputs, std::span(op.inputs).first(kNormInputs))) {
      continue;
    }
    NormAttrs attrs = NormAttrs::from(op.attrs);
    if (!NormAttrs::from(forward.attrs).relu || NormAttrs::from(forward.attrs).epsilon != attrs.epsilon)
      continue;
    attrs.relu = true;
    op.attrs = attrs.attrs();
    incoming = gate.inputs[0];
    gate = {};
  }
}

}  // namespace

void fuse_image_ops(Graph& graph) {
  fuse_followers(graph);
  fuse_relu_gradients(graph);
}

}  // namespace tachy::detail
