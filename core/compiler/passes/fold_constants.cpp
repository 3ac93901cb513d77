#include <algorithm>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

/// Larger results are not folded: a constant keeps its own memory, while temporaries share the arena.
constexpr size_t kLargestFolded = size_t{64} << 10;

}  // namespace

void fold_constants(Graph& graph) {
  fold_constants_if(graph, [](const Instruction& instruction) {
    return std::ranges::all_of(instruction.outputs,
                               [](const Value& x) { return x.layout.extent_bytes() <= kLargestFolded; });
  });
}

void fold_constants_if(Graph& graph, bool (*pays)(const Instruction&)) {
  const Usage usage(graph);
  const auto is_constant = [&](const Value& x) {
    return graph.buffers[x.buffer].kind == Buffer::Kind::constant;
  };
  const auto can_be_constant = [&](const Value& x) { return usage.is_fixed(x.buffer); };
  for (Instruction& instruction : graph.code) {
    if (!instruction.op->is_pure() || !std::ranges::all_of(instruction.inputs, is_constant) ||
        !std::ranges::all_of(instruction.outputs, can_be_constant) || !pays(instruction)) {
      continue;
    }
    std::vector operands = map_to_vector(instruction.inputs, [&](const Value& x) -> void* {
      return graph.buffers[x.buffer].storage->at(x.layout.offset_bytes());
    });
    for (const Value& output : instruction.outputs) {
      Buffer& buffer = graph.buffers[output.buffer];
      buffer.kind = Buffer::Kind::constant;
      buffer.storage = Storage::allocate(buffer.bytes, graph.device);
      operands.push_back(buffer.storage->data);
    }
    run_once(instruction.call(), operands.data(), graph.device);
    instruction = {};
  }
}

}  // namespace tachy::detail
