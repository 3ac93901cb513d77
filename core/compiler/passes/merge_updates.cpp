#include <algorithm>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/detail/op_attrs.h>

namespace tachy::detail {
namespace {

bool any_overlap(const std::vector<Value>& some, const std::vector<Value>& others) {
  return std::ranges::any_of(some, [&](const Value& a) {
    return std::ranges::any_of(others, [&](const Value& b) { return overlap(a, b); });
  });
}

bool can_merge(const Instruction& a, const Instruction& b) {
  return is_update(*a.op) && b.op == a.op && a.attrs.ints == b.attrs.ints && a.attrs.reals == b.attrs.reals &&
         a.inputs[0] == b.inputs[0] && a.inputs[1] == b.inputs[1] &&
         a.outputs.front().layout.dtype == b.outputs.front().layout.dtype &&
         !any_overlap(a.outputs, b.outputs) && !any_overlap(a.outputs, b.inputs) &&
         !any_overlap(a.inputs, b.outputs);
}

}  // namespace

void merge_updates(Graph& graph) {
  Instruction* first = nullptr;
  for (Instruction& instruction : graph.code) {
    if (first == nullptr || !can_merge(*first, instruction)) {
      first = &instruction;
      continue;
    }
    first->inputs.push_back(instruction.inputs.back());
    first->outputs.insert(first->outputs.end(), instruction.outputs.begin(), instruction.outputs.end());
    instruction = {};
  }
}

}  // namespace tachy::detail
