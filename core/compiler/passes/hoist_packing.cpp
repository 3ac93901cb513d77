#include <algorithm>
#include <utility>

#include <tachy/core/compiler/packed_weights.h>
#include <tachy/core/compiler/passes.h>

namespace tachy::detail {

void hoist_packing(Graph& graph) {
  const Usage usage(graph);
  const auto is_kept = [&](const Value& x) { return is_read_only(graph, usage, x.buffer); };
  for (Instruction& instruction : graph.code) {
    if (!instruction.has(kPacks) || !std::ranges::all_of(instruction.inputs, is_kept) ||
        !usage.is_fixed(instruction.outputs.front().buffer)) {
      continue;
    }
    graph.buffers[instruction.outputs.front().buffer].kind = Buffer::Kind::packed;
    graph.packing.push_back(std::exchange(instruction, {}));
  }
}

}  // namespace tachy::detail
