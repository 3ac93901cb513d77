#include <tachy/core/compiler/hazards.h>
#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

bool can_merge(const Instruction& a, const Instruction& b) {
  return a.has(kOptimizerStep) && b.op == a.op && a.attrs == b.attrs && a.inputs[0] == b.inputs[0] &&
         a.inputs[1] == b.inputs[1] && a.outputs.front().layout.dtype == b.outputs.front().layout.dtype;
}

}  // namespace

void merge_updates(Graph& graph) {
  Hazards hazards(graph);
  size_t at = 0;
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& instruction = graph.code[i];
    if (!can_merge(graph.code[at], instruction) || hazards.earliest_position(instruction) > at) at = i;
    if (instruction.has(kOptimizerStep)) hazards.add(instruction, at);
    if (at == i) continue;
    Instruction& first = graph.code[at];
    first.inputs.push_back(instruction.inputs.back());
    first.outputs.insert(first.outputs.end(), instruction.outputs.begin(), instruction.outputs.end());
    instruction = {};
  }
}

}  // namespace tachy::detail
