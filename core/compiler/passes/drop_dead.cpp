#include <algorithm>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {

void drop_dead(Graph& graph) {
  std::vector live =
      map_to_vector(graph.buffers, [](const Buffer& x) { return x.kind != Buffer::Kind::temporary; });
  for (size_t i = graph.code.size(); i-- > 0;) {
    Instruction& instruction = graph.code[i];
    if (std::ranges::none_of(instruction.outputs, [&](const Value& output) { return live[output.buffer]; })) {
      instruction = {};
      continue;
    }
    for (const Value& input : instruction.inputs) live[input.buffer] = true;
    if (!instruction.in_place) continue;
    for (const Value& output : instruction.outputs) live[output.buffer] = true;  // it may read them too
  }
}

}  // namespace tachy::detail
