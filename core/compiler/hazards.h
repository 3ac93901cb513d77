#pragma once

#include <vector>

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Tracks the byte ranges that instructions read and write, so that a pass learns in constant time how far up
/// it may move an instruction. Once a buffer has many ranges the oldest are merged, so it may report a
/// conflict that is not real, but never misses one.
class Hazards {
 public:
  explicit Hazards(const Graph& graph) : reads_(graph.buffers.size()), writes_(graph.buffers.size()) {}

  void add(const Instruction& instruction, size_t position);
  /// The first position at which `instruction` has no read-write conflict with an instruction added so far.
  size_t earliest_position(const Instruction& instruction) const;

 private:
  struct Range {
    size_t begin;
    size_t end;
    /// One past the position of the last instruction to use it.
    size_t free_from;
  };
  using RangesByBuffer = std::vector<std::vector<Range>>;

  static void add_ranges(RangesByBuffer& all, const std::vector<Value>& values, size_t position);
  static size_t free_from(const RangesByBuffer& all, const std::vector<Value>& values);

  RangesByBuffer reads_;
  RangesByBuffer writes_;
};

}  // namespace tachy::detail
