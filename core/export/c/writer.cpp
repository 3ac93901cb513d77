#include <fmt/ranges.h>

#include <algorithm>

#include <tachy/core/export/c/text.h>
#include <tachy/core/export/c/writer.h>

namespace tachy::detail::c99 {
namespace {

void substitute(std::string& text, std::string_view placeholder, std::string_view value) {
  for (size_t at = 0; (at = text.find(placeholder, at)) != std::string::npos; at += value.size())
    text.replace(at, placeholder.size(), value);
}

}  // namespace

std::string Writer::helper(std::string_view name, DType dtype, std::string definition) {
  const bool is_float = dtype == DType::float32;
  std::string full =
      fmt::format("{}_{}{}{}", prefix_, name, is_float ? "" : "_", is_float ? "" : to_string(dtype));
  if (!helpers_.insert(full).second) return full;
  substitute(definition, "$name", full);
  substitute(definition, "$T", type_name(dtype));
  substitute(definition, "$f", is_float ? "f" : "");
  functions_ += definition + "\n\n";
  return full;
}

void Writer::call(std::string_view name, const std::string& comment, const std::string& definition,
                  std::vector<Value> operands) {
  const auto [entry, is_new] = names_by_definition_.try_emplace(
      definition, fmt::format("{}_{}_{}", prefix_, name, names_by_definition_.size()));
  if (is_new) functions_ += fmt::format("/* {} */\nstatic void {}{}\n\n", comment, entry->second, definition);
  calls_.push_back({entry->second, std::move(operands)});
}

Value Writer::workspace(const Shape& shape, DType dtype) {
  const Layout layout = Layout::dense(shape, dtype);
  return graph_.add_buffer({Buffer::Kind::temporary, layout.extent_bytes()}, layout);
}

std::string Writer::literal_of(const Value& value) const {
  const Buffer& buffer = graph_.buffers[value.buffer];
  if (buffer.kind != Buffer::Kind::constant || !value.layout.is_scalar()) return "";
  return element_literal(buffer.storage->data, value.layout.offset, value.layout.dtype);
}

std::string plus(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : a + " + " + b;
}

std::string times(const std::string& a, int64_t factor) {
  if (a.empty() || factor == 0) return "";
  return factor == 1 ? a : fmt::format("{} * {}", a, factor);
}

std::string Pointer::at(const std::string& offset) const {
  const std::string position = plus(index, offset);
  return fmt::format("{}[{}]", name, position.empty() ? "0" : position);
}

std::string Pointer::steps(int axis, const std::string& position) const {
  return times(position, layout.strides[axis]);
}

Pointer& Function::add_parameter(std::string_view qualifier, std::string name, const Value& value) {
  parameters_.push_back(fmt::format("{}{}* {}", qualifier, type_name(value.layout.dtype), name));
  operands_.push_back(value);
  pointers_.push_back({std::move(name), value.layout});
  return pointers_.back();
}

void Function::add_line(const std::string& text) { body_ += fmt::format("{:{}}{}\n", "", 2 * indent_, text); }

void Function::block(const std::string& head, const Body& body) {
  add_line(head + " {");
  ++indent_;
  body();
  --indent_;
  add_line("}");
}

void Function::loop(std::string_view variable, int64_t count, const Body& body) {
  block(fmt::format("for (long {0} = 0; {0} < {1}; ++{0})", variable, count), body);
}

void Function::loops(const Shape& shape, const std::vector<Pointer*>& pointers, const Body& body) {
  // The outermost loop covers the axes up to `last`.
  Shape rest = shape;
  int64_t count = 1;
  int last = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Pointer* x) {
      return x->layout.strides[last] == x->layout.strides[axis] * shape[axis];
    };
    if (last >= 0 && !std::ranges::all_of(pointers, continues)) break;
    count *= std::exchange(rest[axis], 1);
    last = axis;
  }
  if (last < 0) return body();
  const std::string counter = fmt::format("i{}", counters_++);
  const std::vector before = map_to_vector(
      pointers, [&](Pointer* x) { return std::exchange(x->index, plus(x->index, x->steps(last, counter))); });
  loop(counter, count, [&] { loops(rest, pointers, body); });
  for (size_t i = 0; i < pointers.size(); ++i) pointers[i]->index = before[i];
  --counters_;
}

void Function::finish(std::string_view name, const std::string& comment) {
  writer.call(name, comment, fmt::format("({}) {{\n{}}}", fmt::join(parameters_, ", "), body_), operands_);
}

}  // namespace tachy::detail::c99
