#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// Whether the buffer outlives a call and the program never writes it, so that a packed copy can be kept.
inline bool is_read_only(const Graph& graph, const Usage& usage, int buffer) {
  const Buffer::Kind kind = graph.buffers[buffer].kind;
  return (kind == Buffer::Kind::captured || kind == Buffer::Kind::constant) && usage.writers(buffer).empty();
}

/// The result of an instruction of Graph::packing, with what it takes to keep that up to date.
class PackedWeights {
 public:
  PackedWeights(const Graph& graph, const Instruction& instruction);

  /// Whether the instruction, bound now, would give the same result.
  bool serves(const Graph& graph, const Instruction& instruction) const;
  /// Runs the instruction if an input may have changed since it last ran.
  void refresh(void* workspace);

  const std::shared_ptr<Storage>& storage() const { return packed_; }
  size_t workspace_bytes() const { return kernel_->workspace_bytes(); }

 private:
  Instruction instruction_;
  /// The instruction set and the precision that the kernel was bound with.
  std::string settings_;
  std::unique_ptr<Kernel> kernel_;
  std::vector<std::shared_ptr<Storage>> inputs_;
  std::shared_ptr<Storage> packed_;
  std::vector<void*> operands_;
  /// The sum of the inputs' version counters, which only grow.
  std::optional<uint64_t> version_;
};

/// Lets the programs of one function, such as those for several batch sizes, share their packed weights.
class PackedWeightsCache {
 public:
  std::shared_ptr<PackedWeights> find_or_add(const Graph& graph, const Instruction& instruction);

 private:
  /// By the address of the first input.
  std::unordered_multimap<const void*, std::weak_ptr<PackedWeights>> entries_;
  /// The number of entries after the expired ones were last erased.
  size_t live_count_ = 0;
};

}  // namespace tachy::detail
