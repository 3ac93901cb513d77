#include <algorithm>
#include <utility>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {

void hoist_packing(Graph& graph) {
  const Usage usage(graph);
  const auto is_read_only = [&](const Value& value) {
    const Buffer::Kind kind = graph.buffers[value.buffer].kind;
    return (kind == Buffer::Kind::captured || kind == Buffer::Kind::constant) &&
           usage.writers(value.buffer).empty();
  };
  for (Instruction& instruction : graph.code) {
    if (!instruction.has(kPacks) || !std::ranges::all_of(instruction.inputs, is_read_only) ||
        !usage.is_fixed(instruction.outputs.front().buffer)) {
      continue;
    }
    graph.buffers[instruction.outputs.front().buffer].kind = Buffer::Kind::packed;
    graph.packing.push_back(std::exchange(instruction, {}));
  }
}

}  // namespace tachy::detail
