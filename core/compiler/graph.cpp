#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {
namespace {

std::string describe(const Graph& graph, const std::vector<Value>& values) {
  constexpr size_t kShown = 14;
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kShown); ++i) {
    const auto& [buffer, layout] = values[i];
    text += fmt::format("{}{}{}", i > 0 ? ", " : "", "tackrp"[static_cast<int>(graph.buffers[buffer].kind)],
                        buffer);
    if (layout.offset != 0) text += fmt::format("+{}", layout.offset);
    if (layout.is_scalar() && layout.numel() > 1) continue;
    text += to_string(layout.shape);
    if (!layout.is_dense()) text += fmt::format("@({})", fmt::join(layout.strides, ", "));
    if (layout.dtype != DType::float32) text += to_string(layout.dtype);
  }
  return values.size() > kShown ? fmt::format("{} and {} more", text, values.size() - kShown) : text;
}

}  // namespace

bool Instruction::is(Fn fn) const {
  if (!has(kElementwise)) return false;
  const std::vector<Term>& terms = attrs.as<Formula>().terms;
  return terms.size() == 1 && terms.front() == Term{fn, {0, 1, 2}};
}

OpCall Instruction::call() const {
  return {*op, attrs, map_to_vector(inputs, &Value::layout), map_to_vector(outputs, &Value::layout)};
}

Value Graph::add_buffer(Buffer buffer, const Layout& layout) {
  buffers.push_back(std::move(buffer));
  return {static_cast<int>(buffers.size() - 1), layout};
}

size_t Graph::bytes() const {
  size_t total = buffers.capacity() * sizeof(Buffer) + code.capacity() * sizeof(Instruction);
  for (const Instruction& op : code) total += (op.inputs.size() + op.outputs.size()) * sizeof(Value);
  for (const Buffer& buffer : buffers) {
    if (buffer.storage && buffer.kind != Buffer::Kind::captured && buffer.kind != Buffer::Kind::packed)
      total += buffer.bytes;
  }
  return total + (arguments.size() + results.size()) * sizeof(Value);
}

Usage::Usage(const Graph& graph)
    : graph_(graph), readers_(graph, &Instruction::inputs), writers_(graph, &Instruction::outputs) {}

// A counting sort of the uses by buffer.
Usage::Positions::Positions(const Graph& graph, std::vector<Value> Instruction::*operands)
    : starts_(graph.buffers.size() + 1) {
  std::vector<std::pair<int, int>> uses;
  std::vector<int> last_use(graph.buffers.size(), -1);
  for (int i = 0; i < std::ssize(graph.code); ++i) {
    for (const Value& value : graph.code[i].*operands) {
      if (std::exchange(last_use[value.buffer], i) == i) continue;
      uses.emplace_back(value.buffer, i);
      ++starts_[value.buffer];
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  positions_.resize(uses.size());
  for (size_t i = uses.size(); i-- > 0;) positions_[--starts_[uses[i].first]] = uses[i].second;
}

bool Usage::is_fixed(int buffer) const {
  return graph_.buffers[buffer].kind == Buffer::Kind::temporary && writers_[buffer].size() == 1;
}

bool Usage::is_written_between(int buffer, size_t after, size_t before) const {
  const std::span<const size_t> positions = writers_[buffer];
  const auto next = std::ranges::upper_bound(positions, after);
  return next != positions.end() && *next < before;
}

bool Usage::can_sink(size_t from, size_t to) const {
  return std::ranges::none_of(graph_.code[from].inputs,
                              [&](const Value& input) { return is_written_between(input.buffer, from, to); });
}

bool overlap(const Value& a, const Value& b) {
  const auto end = [](const Value& x) { return x.layout.offset_bytes() + x.layout.extent_bytes(); };
  return a.buffer == b.buffer && a.layout.offset_bytes() < end(b) && b.layout.offset_bytes() < end(a);
}

std::string describe(const Graph& graph, const Instruction& instruction) {
  return fmt::format("{} {} {}({})", describe(graph, instruction.outputs), instruction.in_place ? "<-" : "=",
                     instruction.attrs.label(instruction.op->name), describe(graph, instruction.inputs));
}

}  // namespace tachy::detail
