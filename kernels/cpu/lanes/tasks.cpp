#include <algorithm>
#include <list>
#include <map>
#include <unordered_map>

#include <tachy/kernels/cpu/lanes/tasks.h>
#include <tachy/kernels/cpu/ops/formulas.h>
#include <tachy/kernels/cpu/row_program.h>

namespace tachy::cpu {

using namespace detail;

namespace {

/// Disjoint ranges of a buffer's bytes, each with the tasks that have used it.
class UsedRanges {
 public:
  struct Range {
    size_t begin;
    size_t end;
    std::list<int> tasks = {};
  };

  /// Returns the number of ranges that overlap `range`.
  template <class Visit>
  size_t for_each_user(const Range& range, const Visit& visit) {
    size_t count = 0;
    for (auto each = by_end_.upper_bound(range.begin);
         each != by_end_.end() && each->second.begin < range.end; ++each, ++count)
      std::ranges::for_each(each->second.tasks, visit);
    return count;
  }

  /// Removes the ranges that overlap `range`, and returns it widened to cover them, with their tasks.
  Range absorb(Range range) {
    auto each = by_end_.upper_bound(range.begin);
    for (; each != by_end_.end() && each->second.begin < range.end; each = by_end_.erase(each)) {
      range.begin = std::min(range.begin, each->second.begin);
      range.end = std::max(range.end, each->second.end);
      range.tasks.splice(range.tasks.end(), each->second.tasks);
    }
    return range;
  }

  void insert(Range range) {
    const size_t end = range.end;
    by_end_.emplace(end, std::move(range));
  }

 private:
  std::map<size_t, Range> by_end_;
};

/// Links each task to the earlier ones that it conflicts with. A write stands in for the accesses that it
/// follows, and so does a read of many written parts, which keeps the links few. It may link tasks that do
/// not conflict.
void link_tasks(std::span<const Instruction> code, std::vector<LaneTask>& tasks) {
  constexpr size_t kManyParts = 64;
  std::unordered_map<int, UsedRanges> reads;
  std::unordered_map<int, UsedRanges> writes;
  for (int i = 0; i < std::ssize(code); ++i) {
    const auto follow = [&](int before) {
      std::vector<int>& later = tasks[before].later;
      if (before == i || (!later.empty() && later.back() == i)) return;
      later.push_back(i);
      tasks[i].earlier.push_back(before);
    };
    const auto range_of = [i](const Layout& x) {
      return UsedRanges::Range{x.offset_bytes(), x.offset_bytes() + x.extent_bytes(), {i}};
    };
    for (const auto& [buffer, layout] : code[i].inputs) {
      if (layout.numel() == 0) continue;
      if (writes[buffer].for_each_user(range_of(layout), follow) > kManyParts) {
        UsedRanges::Range parts = writes[buffer].absorb(range_of(layout));
        parts.tasks = {i};
        writes[buffer].insert(std::move(parts));
      }
      reads[buffer].insert(reads[buffer].absorb(range_of(layout)));
    }
    for (const auto& [buffer, layout] : code[i].outputs) {
      if (layout.numel() == 0) continue;
      UsedRanges::Range range = writes[buffer].absorb(reads[buffer].absorb(range_of(layout)));
      std::ranges::for_each(range.tasks, follow);
      range.tasks = {i};
      writes[buffer].insert(std::move(range));
    }
  }
}

}  // namespace

// The model was fitted to profiles of the agents' updates.
float cost_of(const Instruction& op) {
  constexpr double kDispatch = 0.08;
  const auto results = static_cast<double>(op.outputs.front().layout.numel());
  const auto elements = [](const std::vector<Value>& values) {
    double count = 0;
    for (const Value& x : values) count += std::min<double>(x.layout.numel(), x.layout.extent_bytes());
    return count;
  };
  double work = results * (op.has(kRandom) ? 5e-3 : 5e-4);
  if (op.is(ops::matmul)) {
    const double touched =
        results + static_cast<double>(op.inputs[0].layout.numel() + op.inputs[1].layout.numel());
    const double tanh_count = op.attrs.as<Epilogue>().activation == Fn::tanh ? results : 0;
    work = op.op->flops(op.call()) * 1e-5 + touched * 8e-5 + tanh_count * 6e-4;
  } else if (op.op->flops != nullptr) {
    work = op.op->flops(op.call()) * 1e-5 + (elements(op.inputs) + elements(op.outputs)) * 8e-5;
  } else if (op.has(kElementwise)) {
    work = results * static_cast<double>(op.attrs.as<Formula>().terms.size()) * 1e-4;
  } else if (op.is(ops::joined_elementwise)) {
    work = results * static_cast<double>(op.attrs.as<JoinedFormula>().formula.terms.size()) * 1e-4;
  } else if (op.is(ops::by_rows)) {
    work = 0;
    for (const RowStep& step : op.attrs.as<RowProgram>().steps) work += cost_of(step.op);
  } else if (op.has(kReduction)) {
    work = static_cast<double>(op.inputs.front().layout.numel()) * 5e-5;
  } else if (op.has(kOptimizerStep)) {
    work = (elements(op.inputs) - 2) * 5e-4;
  } else if (!op.has(kReadsPart)) {
    work = std::max(work, (elements(op.inputs) + elements(op.outputs)) * 8e-5);
  }
  return static_cast<float>(kDispatch + work);
}

std::vector<LaneTask> tasks_of(const Graph& graph, const Usage& usage, size_t begin, size_t end) {
  std::vector<LaneTask> tasks(end - begin);
  link_tasks(std::span(graph.code).subspan(begin, end - begin), tasks);
  for (size_t i = begin; i < end; ++i) {
    LaneTask& task = tasks[i - begin];
    task.cost = cost_of(graph.code[i]);
    std::pair<float, int> largest{0, -1};
    for (const auto& [buffer, layout] : graph.code[i].inputs) {
      const std::span<const size_t> writers = usage.writers(buffer);
      if (writers.empty() && graph.buffers[buffer].kind != Buffer::Kind::argument) continue;
      const auto next = std::ranges::lower_bound(writers, i);
      const size_t at = writers.empty() ? end : next == writers.begin() ? writers.back() : next[-1];
      const int writer = at >= begin && at < end ? static_cast<int>(at - begin) : LaneTask::kCaller;
      task.reads.push_back({buffer, writer, static_cast<float>(layout.extent_bytes())});
      if (writer >= 0 && at < i) largest = std::max(largest, {task.reads.back().bytes, writer});
    }
    task.parent = largest.second;
  }
  return tasks;
}

std::vector<float> critical_paths(const std::vector<LaneTask>& tasks) {
  std::vector<float> paths(tasks.size());
  for (size_t i = tasks.size(); i-- > 0;) {
    for (const int later : tasks[i].later) paths[i] = std::max(paths[i], paths[later]);
    paths[i] += tasks[i].cost;
  }
  return paths;
}

}  // namespace tachy::cpu
