// CIFAR's pickled batches, of Python 2 or 3. A pickle is parsed into plain data, and no call in it is
// executed.

#include <optional>
#include <stdexcept>

#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::formats {
namespace {

/// Throws std::out_of_range if the bytes or the caller refer to a value that does not exist.
class Pickle {
 public:
  struct Node {
    std::optional<int64_t> integer = {};
    /// The contents of a string or of bytes, which point into the pickle.
    std::string_view text = {};
    /// A dictionary's keys and values alternate. A call has its function, its arguments and then any state.
    std::vector<size_t> items = {};
  };

  explicit Pickle(std::string_view bytes) : rest_(bytes) {
    if (!bytes.starts_with('\x80')) refuse("it is not a binary pickle");
    for (uint64_t opcode = number(1); opcode != '.'; opcode = number(1)) execute(opcode);
    if (stack_.size() != 1) refuse("the pickle is corrupt");
  }

  const Node& item(const Node& node, size_t index) const { return nodes_[node.items.at(index)]; }

  /// The value of `key` in the dictionary that the pickle holds.
  const Node& entry(std::string_view key) const {
    const Node& root = nodes_[top()];
    for (size_t i = 0; i < root.items.size(); i += 2) {
      if (item(root, i).text == key) return item(root, i + 1);
    }
    refuse("the pickle has no '{}'", key);
  }

 private:
  void execute(uint8_t opcode) {
    const auto text = [&](int length_bytes) { push({.text = take(number(length_bytes))}); };
    const auto group = [&](std::vector<size_t> items) { push({.items = std::move(items)}); };
    switch (opcode) {
      case 0x80: return static_cast<void>(take(1));  // the protocol
      case 0x95: return static_cast<void>(take(8));  // a frame
      case '(': return marks_.push_back(stack_.size());
      case 0x88:
      case 0x89: return push({opcode == 0x88});  // True, False
      case 'K': return push({static_cast<int64_t>(number(1))});
      case 'M': return push({static_cast<int64_t>(number(2))});
      case 'J': return push({static_cast<int32_t>(number(4))});
      case 'U':
      case 'C':
      case 0x8C: return text(1);
      case 'T':
      case 'B':
      case 'X': return text(4);
      case 'N':
      case '}':
      case ']':
      case ')': return push({});
      case 0x85:
      case 0x86:
      case 0x87: return group(pop(opcode - 0x84));
      case 't': return group(pop_to_mark());
      case 'R':                         // a call
      case 0x93: return group(pop(2));  // a module and a name
      case 'c':                         // the same, as two lines
        for (int line = 0; line < 2; ++line) take(std::min(rest_.find('\n'), rest_.size()) + 1);
        return push({});
      case 'a':
      case 'b': return extend_top(pop(1));
      case 's': return extend_top(pop(2));
      case 'e':
      case 'u': return extend_top(pop_to_mark());
      case 'q': return memoize(number(1));
      case 'r': return memoize(number(4));
      case 0x94: return memoize(memo_.size());
      case 'h': return stack_.push_back(memo_.at(number(1)));
      case 'j': return stack_.push_back(memo_.at(number(4)));
      default: refuse("the pickle is corrupt, or holds more than plain data (opcode {:#04x})", opcode);
    }
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) refuse("it is truncated");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t number(int bytes) {
    const std::string_view digits = take(bytes);
    uint64_t value = 0;
    for (int i = bytes; i-- > 0;) value = value << 8 | static_cast<uint8_t>(digits[i]);
    return value;
  }

  void push(Node node) {
    // A real batch has three nodes for each of its up to 50,000 images.
    if (nodes_.size() >= 1 << 22) refuse("the pickle holds too many values");
    stack_.push_back(nodes_.size());
    nodes_.push_back(std::move(node));
  }

  size_t top() const { return stack_.at(stack_.size() - 1); }

  std::vector<size_t> pop(size_t count) {
    if (count > stack_.size()) refuse("the pickle is corrupt");
    std::vector<size_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<size_t> pop_to_mark() {
    const size_t mark = marks_.at(marks_.size() - 1);
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  void extend_top(const std::vector<size_t>& items) {
    std::vector<size_t>& own = nodes_[top()].items;
    own.insert(own.end(), items.begin(), items.end());
  }

  // Python 2 numbers memo slots from 1, and Python 3 from 0.
  void memoize(uint64_t slot) {
    if (slot == memo_.size() || slot == memo_.size() + 1) memo_.resize(slot + 1);
    memo_.at(slot) = top();
  }

  std::string_view rest_;
  /// Nodes refer to each other by index, so deep nesting and cycles are harmless.
  std::vector<Node> nodes_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::vector<size_t> memo_;
};

}  // namespace

void parse_cifar_pickle(std::string_view bytes, Samples& samples) try {
  const Pickle pickle(bytes);
  const Pickle::Node& labels = pickle.entry(samples.classes == 100 ? "fine_labels" : "labels");
  // The state of a NumPy array is its version, shape, type, whether it is in Fortran's order, and its bytes.
  const Pickle::Node& state = pickle.item(pickle.entry("data"), 2);
  const std::string_view pixels = pickle.item(state, 4).text;
  const int64_t count = std::ssize(labels.items);
  const int64_t image_bytes = samples.shape.numel();
  if (count == 0 || std::ssize(pixels) != count * image_bytes || pickle.item(state, 3).integer != 0 ||
      pickle.item(pickle.item(state, 1), 1).integer != image_bytes) {
    refuse("its data is not a row of {} bytes for each of its {} labels", image_bytes, count);
  }
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<int64_t> label = pickle.item(labels, i).integer;
    if (!label) refuse("its labels are not a list of integers");
    samples.add_label(*label);
  }
  samples.pixels.insert(samples.pixels.end(), pixels.begin(), pixels.end());
} catch (const std::out_of_range&) {
  refuse("the pickle is corrupt, or does not have the expected form");
}

}  // namespace tachy::vision::formats
