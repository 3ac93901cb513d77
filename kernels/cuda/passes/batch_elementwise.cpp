#include <algorithm>
#include <utility>

#include <tachy/core/compiler/hazards.h>
#include <tachy/kernels/cuda/passes/passes.h>

namespace tachy::cuda {

using namespace detail;

const OpDef kElementwiseBatch{"elementwise_batch"};

namespace {

/// Larger ops are not batched: launch overhead is negligible for them, and moving them would cost memory.
constexpr int64_t kLargest = int64_t{1} << 22;

/// A batch of independent elementwise ops, or a single op that does not move.
struct OpGroup {
  std::vector<Instruction> ops;
  bool is_batch;
};

/// Merges each batch into the earliest batch that its data dependencies allow.
std::vector<OpGroup> joined(const Graph& graph, std::vector<OpGroup> groups) {
  std::vector<OpGroup> result;
  std::vector<size_t> batches;
  Hazards hazards(graph);
  for (OpGroup& group : groups) {
    size_t earliest = group.is_batch ? 0 : result.size();
    for (const Instruction& op : group.ops) earliest = std::max(earliest, hazards.earliest_position(op));
    const auto batch = std::ranges::lower_bound(batches, earliest);
    const size_t home = batch == batches.end() ? result.size() : *batch;
    for (const Instruction& op : group.ops) hazards.add(op, home);
    if (home == result.size()) {
      if (group.is_batch) batches.push_back(home);
      result.push_back(std::move(group));
    } else {
      result[home].ops.insert(result[home].ops.end(), group.ops.begin(), group.ops.end());
    }
  }
  return result;
}

Instruction as_one(const std::vector<Instruction>& ops) {
  if (ops.size() == 1) return ops.front();
  BatchAttrs attrs;
  Instruction batch{&kElementwiseBatch, {}, {}, {}, true};
  for (const Instruction& op : ops) {
    attrs.formulas.push_back(op.attrs.as<Formula>());
    batch.inputs.insert(batch.inputs.end(), op.inputs.begin(), op.inputs.end());
    batch.outputs.push_back(op.outputs.front());
  }
  batch.attrs = std::move(attrs);
  return batch;
}

}  // namespace

// Ops move first toward the end, which gathers optimiser updates, then toward the start, which gathers casts.
void batch_elementwise(Graph& graph) {
  std::vector<OpGroup> groups;
  groups.reserve(graph.code.size());
  for (const Instruction& op : std::exchange(graph.code, {}))
    groups.push_back({{op}, op.has(kElementwise) && op.outputs.front().layout.numel() <= kLargest});
  for (int direction = 0; direction < 2; ++direction) {
    std::ranges::reverse(groups);
    groups = joined(graph, std::move(groups));
  }
  for (const OpGroup& group : groups) graph.code.push_back(as_one(group.ops));
}

}  // namespace tachy::cuda
