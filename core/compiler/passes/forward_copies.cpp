#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

bool is_plain_copy(const Instruction& instruction) {
  if (!instruction.is("copy") || instruction.in_place) return false;
  const Layout& source = instruction.inputs.front().layout;
  return source.is_dense() && source.dtype == instruction.outputs.front().layout.dtype;
}

void read_sources(Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    if (!is_plain_copy(graph.code[i])) continue;
    const Value source = graph.code[i].inputs.front();
    const int copy = graph.code[i].outputs.front().buffer;
    const std::vector<size_t>& readers = usage.readers(copy);
    // The last reader counts too: it may be an assignment to the source, which the copy is there to protect.
    if (!usage.is_fixed(copy) || readers.empty() ||
        usage.is_written_between(source.buffer, i, readers.back() + 1)) {
      continue;
    }
    for (const size_t reader : readers) {
      for (Value& input : graph.code[reader].inputs) {
        if (input.buffer != copy) continue;
        input.buffer = source.buffer;
        input.layout.offset += source.layout.offset;
      }
    }
    graph.code[i] = {};
  }
}

void write_results(Graph& graph) {
  const Usage usage(graph);
  for (Instruction& instruction : graph.code) {
    if (!is_plain_copy(instruction)) continue;
    const int source = instruction.inputs.front().buffer;
    const int result = instruction.outputs.front().buffer;
    if (graph.buffers[result].kind != Buffer::Kind::result || !usage.is_fixed(source) ||
        graph.buffers[source].bytes != graph.buffers[result].bytes) {
      continue;
    }
    std::swap(graph.buffers[source].kind, graph.buffers[result].kind);
    for (Value& value : graph.results) {
      if (value.buffer == result) value.buffer = source;
    }
    instruction = {};
  }
}

}  // namespace

void forward_copies(Graph& graph) {
  read_sources(graph);
  write_results(graph);
}

}  // namespace tachy::detail
