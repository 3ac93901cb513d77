#include <algorithm>
#include <bit>

#include <tachy/core/compiler/check.h>
#include <tachy/core/detail/fail.h>

namespace tachy::detail {
namespace {

std::vector<std::byte> contents(const Storage& storage) {
  std::vector<std::byte> bytes(storage.bytes);
  backend_for(storage.device).download(bytes.data(), storage.data, bytes.size());
  return bytes;
}

bool same_buffer(const Buffer& a, const Buffer& b) {
  if (a.kind != b.kind) return false;
  return a.kind == Buffer::Kind::constant ? contents(*a.storage) == contents(*b.storage)
                                          : a.storage == b.storage;
}

bool same_op(const Instruction& a, const Instruction& b) {
  const auto same_bits = [](double x, double y) {
    return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y);
  };
  return a.op == b.op && a.attrs.ints == b.attrs.ints &&
         std::ranges::equal(a.attrs.reals, b.attrs.reals, same_bits) && a.inputs == b.inputs &&
         a.outputs == b.outputs;
}

}  // namespace

void require_same_recording(const Graph& first, const Graph& again) {
  const auto same_memory = [&](const Value& x) {
    return same_buffer(first.buffers[x.buffer], again.buffers[x.buffer]);
  };
  for (size_t i = 0; i < std::max(first.code.size(), again.code.size()); ++i) {
    const auto shown = [i](const Graph& graph) {
      return i < graph.code.size() ? "`" + describe(graph, graph.code[i]) + "`" : "nothing";
    };
    if (i >= std::min(first.code.size(), again.code.size()) || !same_op(first.code[i], again.code[i])) {
      refuse(
          "compile: the function has changed since it was recorded: op {} was {} and is now {}; a captured "
          "number "
          "or branch is frozen, so make it a tensor or a Switch",
          i + 1, shown(first), shown(again));
    }
    if (!std::ranges::all_of(first.code[i].inputs, same_memory) ||
        !std::ranges::all_of(first.code[i].outputs, same_memory)) {
      refuse(
          "compile: the function has changed since it was recorded: op {}, {}, now uses another tensor; pass "
          "that "
          "as an argument, or change it with assign()",
          i + 1, shown(again));
    }
  }
}

}  // namespace tachy::detail
