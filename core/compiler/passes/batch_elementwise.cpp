#include <algorithm>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/detail/op_attrs.h>

namespace tachy::detail {
namespace {

const OpDef kBatch{"elementwise_batch"};

/// Beyond this many elements a launch is a small part of the time, and to move an op would cost memory.
constexpr int64_t kLargest = int64_t{1} << 22;

/// Ops that may run in any order; or one op that stays where it is.
struct Group {
  std::vector<Instruction> ops;
  bool is_batch;
};

bool writes_what_it_uses(const Instruction& writer, const Instruction& other) {
  return std::ranges::any_of(writer.outputs, [&](const Value& output) {
    const auto clashes = [&](const Value& value) { return overlap(output, value); };
    return std::ranges::any_of(other.inputs, clashes) || std::ranges::any_of(other.outputs, clashes);
  });
}

bool must_keep_order(const Group& a, const Group& b) {
  return std::ranges::any_of(a.ops, [&](const Instruction& x) {
    return std::ranges::any_of(
        b.ops, [&](const Instruction& y) { return writes_what_it_uses(x, y) || writes_what_it_uses(y, x); });
  });
}

/// Each batch joins the first one before it that it can reach. Returns the groups in reverse order.
std::vector<Group> joined_and_reversed(std::vector<Group> groups) {
  std::vector<Group> result;
  for (Group& group : groups) {
    Group* home = nullptr;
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
  std::ranges::reverse(result);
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
  std::vector<Group> groups;
  for (auto op = graph.code.rbegin(); op != graph.code.rend(); ++op)
    groups.push_back({{*op}, op->op->elementwise && op->outputs.front().layout.numel() <= kLargest});
  groups = joined_and_reversed(joined_and_reversed(std::move(groups)));
  graph.code.clear();
  for (auto group = groups.rbegin(); group != groups.rend(); ++group)
    graph.code.push_back(as_one(group->ops));
}

}  // namespace tachy::detail
