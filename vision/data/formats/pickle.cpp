#include <tachy/vision/data/formats/files.h>
#include <tachy/vision/data/formats/pickle.h>

namespace tachy::vision::formats {

using Kind = Pickle::Node::Kind;

Pickle::Pickle(std::string_view bytes) : rest_(bytes) {
  if (!bytes.starts_with('\x80')) refuse("it is not a binary pickle");
  for (uint64_t opcode = number(1); opcode != '.'; opcode = number(1)) execute(opcode);
  if (stack_.size() != 1) refuse("the pickle is corrupt");
}

void Pickle::execute(uint8_t opcode) {
  const auto text = [&](int length_bytes) { push({.kind = Kind::text, .text = take(number(length_bytes))}); };
  const auto group = [&](Kind kind, std::vector<size_t> items) {
    push({.kind = kind, .items = std::move(items)});
  };
  switch (opcode) {
    case 0x80: return static_cast<void>(take(1));  // the protocol
    case 0x95: return static_cast<void>(take(8));  // a frame
    case '(': return marks_.push_back(stack_.size());
    case 'N':
    case 0x88:
    case 0x89: return push({.integer = opcode == 0x88});  // None, True, False
    case 'K': return push({Kind::integer, static_cast<int64_t>(number(1))});
    case 'M': return push({Kind::integer, static_cast<int64_t>(number(2))});
    case 'J': return push({Kind::integer, static_cast<int32_t>(number(4))});
    case 'U':
    case 'C':
    case 0x8C: return text(1);
    case 'T':
    case 'B':
    case 'X': return text(4);
    case '}': return group(Kind::dictionary, {});
    case ']':
    case ')': return group(Kind::sequence, {});
    case 0x85:
    case 0x86:
    case 0x87: return group(Kind::sequence, pop(opcode - 0x84));
    case 't': return group(Kind::sequence, pop_to_mark());
    case 0x93: return group(Kind::other, pop(2));  // a module and a name
    case 'c':                                      // the same, as two lines
      for (int line = 0; line < 2; ++line) take(std::min(rest_.find('\n'), rest_.size()) + 1);
      return push({});
    case 'R': return group(Kind::call, pop(2));
    case 'a':
    case 'b': return extend_top(pop(1));
    case 's': return extend_top(pop(2));
    case 'e':
    case 'u': return extend_top(pop_to_mark());
    case 'q': return memoize(number(1));
    case 'r': return memoize(number(4));
    case 0x94: return memoize(memo_.size());
    case 'h': return push_memoized(number(1));
    case 'j': return push_memoized(number(4));
    default: refuse("the pickle is corrupt, or holds more than plain data (opcode {:#04x})", opcode);
  }
}

std::string_view Pickle::take(uint64_t count) {
  if (count > rest_.size()) refuse("it is truncated");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t Pickle::number(int bytes) {
  const std::string_view digits = take(bytes);
  uint64_t value = 0;
  for (int i = bytes; i-- > 0;) value = value << 8 | static_cast<uint8_t>(digits[i]);
  return value;
}

void Pickle::push(Node node) {
  // A real batch has three nodes for each of its up to 50,000 images.
  if (nodes_.size() >= 1 << 22) refuse("the pickle holds too many values");
  stack_.push_back(nodes_.size());
  nodes_.push_back(std::move(node));
}

std::vector<size_t> Pickle::pop(size_t count) {
  if (count > stack_.size()) refuse("the pickle is corrupt");
  std::vector<size_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return items;
}

std::vector<size_t> Pickle::pop_to_mark() {
  if (marks_.empty()) refuse("the pickle is corrupt");
  const size_t mark = marks_.back();
  marks_.pop_back();
  return pop(stack_.size() - mark);
}

void Pickle::extend_top(const std::vector<size_t>& items) {
  if (stack_.empty()) refuse("the pickle is corrupt");
  std::vector<size_t>& own = nodes_[stack_.back()].items;
  own.insert(own.end(), items.begin(), items.end());
}

// Python 2 numbers memo slots from 1, and Python 3 from 0.
void Pickle::memoize(uint64_t slot) {
  if (stack_.empty() || slot > memo_.size() + 1) refuse("the pickle is corrupt");
  memo_.resize(std::max<size_t>(memo_.size(), slot + 1));
  memo_[slot] = stack_.back();
}

void Pickle::push_memoized(uint64_t slot) {
  if (slot >= memo_.size()) refuse("the pickle is corrupt");
  stack_.push_back(memo_[slot]);
}

const Pickle::Node& Pickle::item(const Node& node, size_t index) const {
  if (index >= node.items.size()) refuse("the pickle does not have the expected form");
  return nodes_[node.items[index]];
}

const Pickle::Node& Pickle::entry(const Node& dictionary, std::string_view key) const {
  for (size_t i = 0; dictionary.kind == Kind::dictionary && i < dictionary.items.size(); i += 2) {
    if (item(dictionary, i).text == key) return item(dictionary, i + 1);
  }
  refuse("the pickle has no '{}'", key);
}

}  // namespace tachy::vision::formats
