#include <algorithm>
#include <memory_resource>
#include <numeric>
#include <unordered_map>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

using Key = std::pmr::vector<int64_t>;

struct KeyHash {
  size_t operator()(const Key& key) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)});
  }
};

void append(Key& key, const Layout& layout) {
  key.insert(key.end(), {static_cast<int64_t>(layout.dtype), layout.offset, layout.rank()});
  key.insert(key.end(), layout.shape.begin(), layout.shape.end());
  key.insert(key.end(), layout.strides.begin(), layout.strides.end());
}

/// Instructions with equal keys and equal attributes give equal outputs. `writes` counts the writes to each
/// buffer so far.
void set_key(Key& key, const Instruction& instruction, const std::vector<int64_t>& writes) {
  const size_t attrs = std::hash<std::string>()(instruction.attrs.label({}));
  key = {reinterpret_cast<intptr_t>(instruction.op), static_cast<int64_t>(attrs),
         std::ssize(instruction.inputs)};
  for (const Value& input : instruction.inputs) {
    key.insert(key.end(), {input.buffer, writes[input.buffer]});
    append(key, input.layout);
  }
  for (const Value& output : instruction.outputs) append(key, output.layout);
}

}  // namespace

void merge_repeats(Graph& graph) {
  const Usage usage(graph);
  std::vector<int> renamed(graph.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  std::vector<int64_t> writes(graph.buffers.size());
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<Key, const Instruction*, KeyHash> seen(graph.code.size(), &memory);
  Key key;
  for (Instruction& instruction : graph.code) {
    for (Value& input : instruction.inputs) input.buffer = renamed[input.buffer];
    for (const Value& output : instruction.outputs) ++writes[output.buffer];
    if (!std::ranges::all_of(instruction.outputs, [&](const Value& x) { return usage.is_fixed(x.buffer); }))
      continue;
    if (!instruction.op->is_pure()) continue;
    set_key(key, instruction, writes);
    const auto [first, added] = seen.try_emplace(key, &instruction);
    if (added || first->second->attrs != instruction.attrs) continue;
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      renamed[instruction.outputs[i].buffer] = first->second->outputs[i].buffer;
    }
    instruction = {};
  }
}

}  // namespace tachy::detail
