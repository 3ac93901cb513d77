#include <algorithm>
#include <utility>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/detail/op_attrs.h>

namespace tachy::detail {
namespace {

const OpDef kBatch{"elementwise_batch"};

/// Beyond this many elements a launch is a small part of the time, and to move an op would cost memory.
constexpr int64_t kLargest = int64_t{1} << 22;

/// Ops that may run in any order; or one op that stays where it is.
struct OpGroup {
  std::vector<Instruction> ops;
  bool is_batch;
};

bool writes_what_it_uses(const Instruction& writer, const Instruction& other) {
  return std::ranges::any_of(writer.outputs, [&](const Value& output) {
    const auto clashes = [&](const Value& value) { return overlap(output, value); };
    return std::ranges::any_of(other.inputs, clashes) || std::ranges::any_of(other.outputs, clashes);
  });
}

bool must_keep_order(const OpGroup& a, const OpGroup& b) {
  return std::ranges::any_of(a.ops, [&](const Instruction& x) {
    return std::ranges::any_of(
        b.ops, [&](const Instruction& y) { return writes_what_it_uses(x, y) || writes_what_it_uses(y, x); });
  });
}

/// Each batch joins the first one before it that it can reach.
std::vector<OpGroup> joined(std::vector<OpGroup> groups) {
  std::vector<OpGroup> result;
  for (OpGroup& group : groups) {
    OpGroup* home = nullptr;
    for (auto other = result.rbegin();
         group.is_batch && other != result.rend() && !must_keep_order(*other, group); ++other) {
      if (other->is_batch) home = &*other;
    }
    if (home == nullptr) {
      result.push_back(std::move(group));
    } else {
      home->ops.insert(home->ops.end(), group.ops.begin(), group.ops.end());
    }
  }
  return result;
}

Instruction as_one(const std::vector<Instruction>& ops) {
  if (ops.size() == 1) return ops.front();
  auto parts = std::make_shared<std::vector<BatchPart>>();
  Instruction batch{&kBatch, {.payload = parts}, {}, {}, true};
  for (const Instruction& op : ops) {
    parts->push_back({Formula::from(op.attrs), op.inputs.size()});
    batch.inputs.insert(batch.inputs.end(), op.inputs.begin(), op.inputs.end());
    batch.outputs.push_back(op.outputs.front());
  }
  return batch;
}

}  // namespace

// First toward the end, where an optimiser's updates gather; then toward the start, as do casts of weights.
void batch_elementwise(Graph& graph) {
  if (!is_gpu(graph.device)) return;
  std::vector<OpGroup> groups;
  groups.reserve(graph.code.size());
  for (const Instruction& op : std::exchange(graph.code, {}))
    groups.push_back({{op}, op.op->elementwise && op.outputs.front().layout.numel() <= kLargest});
  for (int direction = 0; direction < 2; ++direction) {
    std::ranges::reverse(groups);
    groups = joined(std::move(groups));
  }
  for (const OpGroup& group : groups) graph.code.push_back(as_one(group.ops));
}

}  // namespace tachy::detail
