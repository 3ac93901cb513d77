#pragma once

#include <string_view>
#include <vector>

namespace tachy::vision::formats {

/// Parses a binary pickle of Python 2 or 3 into plain data. Calls become nodes and are never executed.
class Pickle {
 public:
  struct Node {
    enum class Kind : uint8_t { other, integer, text, sequence, dictionary, call };

    Kind kind = Kind::other;
    int64_t integer = 0;
    /// The contents of a string or of bytes.
    std::string_view text = {};
    /// A dictionary's keys and values alternate. A call has its function, its arguments and then any state.
    std::vector<size_t> items = {};
  };

  /// `bytes` must outlive the Pickle. Throws an InputError for an opcode that plain data does not need.
  explicit Pickle(std::string_view bytes);

  const Node& root() const { return nodes_[stack_.back()]; }
  /// Throws if there is no such item.
  const Node& item(const Node& node, size_t index) const;
  /// Throws if there is no such key.
  const Node& entry(const Node& dictionary, std::string_view key) const;

 private:
  void execute(uint8_t opcode);
  std::string_view take(uint64_t count);
  uint64_t number(int bytes);
  void push(Node node);
  /// Pop the top `count` nodes off the stack, or all nodes since the last mark.
  std::vector<size_t> pop(size_t count);
  std::vector<size_t> pop_to_mark();
  void extend_top(const std::vector<size_t>& items);
  void memoize(uint64_t slot);
  void push_memoized(uint64_t slot);

  std::string_view rest_;
  /// Nodes refer to each other by index, so deep nesting and cycles are harmless.
  std::vector<Node> nodes_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::vector<size_t> memo_;
};

}  // namespace tachy::vision::formats
