#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include <tachy/core/compiler/check.h>

namespace tachy::detail {
namespace {

/// Constants are compared by content; in a recording they are on the CPU.
bool same_buffer(const Buffer& a, const Buffer& b) {
  if (a.kind != b.kind) return false;
  if (a.kind != Buffer::Kind::constant) return a.storage == b.storage;
  return a.bytes == b.bytes && std::memcmp(a.storage->data, b.storage->data, a.bytes) == 0;
}

bool same_op(const Instruction& a, const Instruction& b) {
  return a.op == b.op && a.attrs == b.attrs && a.inputs == b.inputs && a.outputs == b.outputs;
}

}  // namespace

std::optional<std::string> first_difference(const Graph& first, const Graph& again) {
  constexpr const char* kNumberRemedy =
      "A replay cannot see a captured number or branch change, so make it a tensor or a Switch";
  for (size_t i = 0; i < std::max(first.code.size(), again.code.size()); ++i) {
    const auto shown = [i](const Graph& graph) {
      return i < graph.code.size() ? "`" + describe(graph, graph.code[i]) + "`" : "nothing";
    };
    if (i >= std::min(first.code.size(), again.code.size()) || !same_op(first.code[i], again.code[i]))
      return fmt::format("op {} was {} and is now {}. {}", i + 1, shown(first), shown(again), kNumberRemedy);
    for (const auto* values : {&again.code[i].inputs, &again.code[i].outputs}) {
      for (const Value& value : *values) {
        if (same_buffer(first.buffers[value.buffer], again.buffers[value.buffer])) continue;
        if (again.buffers[value.buffer].kind == Buffer::Kind::constant)
          return fmt::format("op {}, {}, now gets other numbers from Tensor::from(). {}", i + 1, shown(again),
                             kNumberRemedy);
        return fmt::format(
            "op {}, {}, now uses another tensor. A replay cannot see a captured handle move, so pass the "
            "tensor as an argument, or change it with assign()",
            i + 1, shown(again));
      }
    }
  }
  if (first.results != again.results) return fmt::format("its results are other tensors. {}", kNumberRemedy);
  return std::nullopt;
}

}  // namespace tachy::detail
