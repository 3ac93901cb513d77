#include <algorithm>
#include <numeric>
#include <unordered_map>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

size_t hash_of(const Instruction& instruction) {
  size_t hash = std::hash<std::string>()(instruction.attrs.label(instruction.op->name));
  const auto mix = [&](int64_t number) { hash = hash * 1'000'003 + number; };
  for (const auto& [buffer, layout] : instruction.inputs) {
    for (const Shape& numbers : {Shape(buffer, layout.offset), layout.shape, layout.strides})
      std::ranges::for_each(numbers, mix);
  }
  for (const Value& output : instruction.outputs) {
    mix(static_cast<int>(output.layout.dtype));
    std::ranges::for_each(output.layout.shape, mix);
  }
  return hash;
}

bool same_call(const Instruction& a, const Instruction& b) {
  return a.op == b.op && a.attrs == b.attrs && a.inputs == b.inputs &&
         std::ranges::equal(a.outputs, b.outputs, {}, &Value::layout, &Value::layout);
}

}  // namespace

void merge_repeats(Graph& graph) {
  const Usage usage(graph);
  std::vector<int> renamed(graph.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  std::unordered_map<size_t, size_t> position_by_hash(graph.code.size());
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& op = graph.code[i];
    for (Value& input : op.inputs) input.buffer = renamed[input.buffer];
    const auto is_fixed = [&](const Value& x) { return usage.is_fixed(x.buffer); };
    if (!op.op->is_pure() || !std::ranges::all_of(op.outputs, is_fixed)) continue;
    size_t& earlier = position_by_hash.try_emplace(hash_of(op), i).first->second;
    if (earlier == i || !same_call(graph.code[earlier], op) || !usage.can_sink(earlier, i)) {
      earlier = i;
      continue;
    }
    for (size_t j = 0; j < op.outputs.size(); ++j)
      renamed[op.outputs[j].buffer] = graph.code[earlier].outputs[j].buffer;
    op = {};
  }
}

}  // namespace tachy::detail
