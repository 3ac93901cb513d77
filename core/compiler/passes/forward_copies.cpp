#include <algorithm>
#include <numeric>
#include <utility>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

bool is_plain_copy(const Instruction& instruction) {
  if (!instruction.is(Fn::copy) || instruction.in_place) return false;
  const Layout& source = instruction.inputs.front().layout;
  return source.is_dense() && source.dtype == instruction.outputs.front().layout.dtype;
}

/// Removes a copy, and points its readers at its source, if that is unchanged until they run.
void read_sources(Graph& graph) {
  const Usage usage(graph);
  // For each removed copy, the buffer and offset of its source.
  std::vector<std::optional<std::pair<int, int64_t>>> sources(graph.buffers.size());
  for (size_t i = 0; i < graph.code.size(); ++i) {
    for (Value& input : graph.code[i].inputs) {
      const auto& forwarded = sources[input.buffer];
      if (!forwarded) continue;
      input.buffer = forwarded->first;
      input.layout.offset += forwarded->second;
    }
    if (!is_plain_copy(graph.code[i])) continue;
    const Value source = graph.code[i].inputs.front();
    const int copy = graph.code[i].outputs.front().buffer;
    const std::span<const size_t> readers = usage.readers(copy);
    // The last reader counts too: it may be an assignment to the source, which the copy is there to protect.
    if (!usage.is_fixed(copy) || readers.empty() ||
        usage.is_written_between(source.buffer, i, readers.back() + 1)) {
      continue;
    }
    sources[copy] = {source.buffer, source.layout.offset};
    graph.code[i] = {};
  }
}

/// Removes the copy of a temporary into a result, by computing the temporary in the result's memory.
void write_results(Graph& graph) {
  const Usage usage(graph);
  std::vector<int> renamed(graph.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (Instruction& instruction : graph.code) {
    if (!is_plain_copy(instruction)) continue;
    const int source = instruction.inputs.front().buffer;
    const int result = instruction.outputs.front().buffer;
    if (graph.buffers[result].kind != Buffer::Kind::result || !usage.is_fixed(source) ||
        graph.buffers[source].bytes != graph.buffers[result].bytes) {
      continue;
    }
    std::swap(graph.buffers[source].kind, graph.buffers[result].kind);
    renamed[result] = source;
    instruction = {};
  }
  for (Value& value : graph.results) value.buffer = renamed[value.buffer];
}

/// Flattens nested concatenations, so that a tensor that grows one part at a time is copied once.
void flatten_concatenations(Graph& graph) {
  const Usage usage(graph);
  std::vector<int> reads(graph.buffers.size());
  for (const Instruction& instruction : graph.code) {
    for (const Value& input : instruction.inputs) ++reads[input.buffer];
  }
  for (size_t i = graph.code.size(); i-- > 0;) {
    Instruction& outer = graph.code[i];
    if (!outer.is(ops::concatenate)) continue;
    for (std::vector<Value> pending = std::exchange(outer.inputs, {}); !pending.empty();) {
      const Value part = pending.back();
      pending.pop_back();
      if (usage.is_fixed(part.buffer) && reads[part.buffer] == 1) {
        const size_t at = usage.writers(part.buffer).front();
        Instruction& inner = graph.code[at];
        if (inner.op == outer.op && inner.attrs == outer.attrs && inner.outputs.front() == part &&
            usage.can_sink(at, i)) {
          pending.insert(pending.end(), inner.inputs.begin(), inner.inputs.end());
          inner = {};
          continue;
        }
      }
      outer.inputs.push_back(part);
    }
    std::ranges::reverse(outer.inputs);
  }
}

}  // namespace

void forward_copies(Graph& graph) {
  read_sources(graph);
  flatten_concatenations(graph);
  write_results(graph);
}

}  // namespace tachy::detail
