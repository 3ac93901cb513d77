// Schedules a program on two threads, or lanes, by a local search that simulates each candidate assignment.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include <tachy/core/cpu.h>
#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy::cpu {

using namespace detail;

namespace {

// Microseconds to signal the other lane and to send it a byte, between cores that share no cache.
constexpr float kLatency = 0.25F;
constexpr float kPerByte = 1.1e-4F;
/// The microseconds of work below which a program stays on one thread.
constexpr float kMinWork = 25;
/// Two lanes are used only if they take less than this fraction of the serial time.
constexpr float kMaxTimeRatio = 0.87F;
/// These bound the time that the search takes, and the memory that the lanes cannot share.
constexpr size_t kMaxTasks = 600;
constexpr size_t kMaxOperands = 8 * kMaxTasks;
constexpr size_t kMaxCombined = 8;
constexpr size_t kMaxTasksSimulated = 250'000;
constexpr size_t kMaxBytes = size_t{64} << 20;

/// An instruction as the scheduler sees it: its cost and its dependencies.
struct Task {
  struct Read {
    int buffer;
    /// The task that last wrote the buffer, in this run or the one before, or kCaller for an argument.
    int writer;
    float bytes;
  };
  static constexpr int kCaller = -1;

  /// The estimated microseconds on a core with AVX2.
  float cost = 0;
  /// The reads of buffers that change from run to run.
  std::vector<Read> reads;
  /// The earlier task that wrote the largest input, or -1.
  int parent = -1;
  /// The tasks that must run before and after this one.
  std::vector<int> earlier;
  std::vector<int> later;
};

/// A cost model fitted to profiles of the agents' updates.
double cost_of(const Instruction& op) {
  constexpr double kDispatch = 0.08;
  const auto results = static_cast<double>(op.outputs.front().layout.numel());
  if (op.is(ops::matmul)) {
    const Layout& a = op.inputs[0].layout;
    const double touched = results + static_cast<double>(a.numel() + op.inputs[1].layout.numel());
    const double tanh_count = op.attrs.as<Epilogue>().activation == Fn::tanh ? results : 0;
    return kDispatch + op.op->flops(op.call()) * 1e-5 + touched * 8e-5 + tanh_count * 6e-4;
  }
  if (op.has(kElementwise))
    return kDispatch + results * static_cast<double>(op.attrs.as<Formula>().terms.size()) * 1e-4;
  if (op.has(kReduction)) return kDispatch + static_cast<double>(op.inputs.front().layout.numel()) * 5e-5;
  return kDispatch + results * (op.has(kRandom) ? 5e-3 : 5e-4);
}

struct Access {
  int task;
  const Value* value;
  bool writes;
};

std::vector<Task> tasks_of(const Graph& graph) {
  const Usage usage(graph);
  std::vector<Task> tasks(graph.code.size());
  std::vector<std::vector<Access>> accesses(graph.buffers.size());
  for (int i = 0; i < std::ssize(tasks); ++i) {
    Task& task = tasks[i];
    const Instruction& op = graph.code[i];
    task.cost = static_cast<float>(cost_of(op));
    const auto note = [&](const Value& value, bool writes) {
      for (const Access& before : accesses[value.buffer]) {
        if (before.task == i || !(writes || before.writes) || !overlap(value, *before.value)) continue;
        if (std::ranges::count(task.earlier, before.task) > 0) continue;
        task.earlier.push_back(before.task);
        tasks[before.task].later.push_back(i);
      }
      accesses[value.buffer].push_back({i, &value, writes});
    };
    std::pair<float, int> largest{0, -1};
    for (const Value& input : op.inputs) {
      note(input, false);
      const Buffer& buffer = graph.buffers[input.buffer];
      const std::span<const size_t> writers = usage.writers(input.buffer);
      if (writers.empty() && buffer.kind != Buffer::Kind::argument) continue;
      const auto next = std::ranges::lower_bound(writers, static_cast<size_t>(i));
      const int writer = writers.empty()
                             ? Task::kCaller
                             : static_cast<int>(next == writers.begin() ? writers.back() : next[-1]);
      task.reads.push_back({input.buffer, writer, static_cast<float>(input.layout.extent_bytes())});
      if (writer >= 0 && writer < i) largest = std::max(largest, {task.reads.back().bytes, writer});
    }
    task.parent = largest.second;
    for (const Value& output : op.outputs) note(output, true);
  }
  return tasks;
}

/// The lane, 0 or 1, of each task.
using Assignment = std::vector<uint8_t>;
using Group = std::vector<int>;

/// Simulates list scheduling: a free lane runs its ready task with the longest critical path.
class ScheduleModel {
 public:
  ScheduleModel(const std::vector<Task>& tasks, size_t buffers)
      : tasks_(tasks),
        priority_(tasks.size()),
        costs_(tasks.size()),
        ready_at_(tasks.size()),
        pending_(tasks.size()),
        has_crossed_(buffers) {
    for (size_t i = tasks.size(); i-- > 0;) {
      for (const int later : tasks[i].later) priority_[i] = std::max(priority_[i], priority_[later]);
      priority_[i] += tasks[i].cost;
    }
  }

  /// Returns the makespan plus a fraction of the total work, which leads the search across plateaus.
  float simulate(const Assignment& lanes) {
    const float work = assign_costs(lanes);
    order_.clear();
    std::array<float, 2> clocks{0, 2 * kLatency};
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      ready_at_[i] = 0;
      pending_[i] = tasks_[i].earlier.size();
      if (pending_[i] == 0) enqueue(i, lanes[i]);
    }
    while (order_.size() < tasks_.size()) {
      const std::array choices{choose(0, clocks[0]), choose(1, clocks[1])};
      const int lane = choices[1].start < choices[0].start ? 1 : 0;
      const int task = ready_[lane][choices[lane].position];
      ready_[lane].erase(ready_[lane].begin() + choices[lane].position);
      clocks[lane] = choices[lane].start + costs_[task];
      order_.push_back(task);
      for (const int later : tasks_[task].later) {
        ready_at_[later] = std::max(ready_at_[later], clocks[lane] + (lanes[later] == lane ? 0 : kLatency));
        if (--pending_[later] == 0) enqueue(later, lanes[later]);
      }
    }
    makespan_ = std::max(clocks[0], clocks[1]) + 2 * kLatency;
    return makespan_ + work / 16;
  }

  /// The tasks by start time, and the time until the last ends, in the latest simulation.
  const std::vector<int>& order() const { return order_; }
  float makespan() const { return makespan_; }

 private:
  struct Choice {
    float start;
    int64_t position;
  };

  /// Returns the total cost. A buffer that crosses lanes costs its first reader a transfer, and its
  /// writer half of one, to regain the cache lines.
  float assign_costs(const Assignment& lanes) {
    std::ranges::fill(has_crossed_, 0);
    std::ranges::transform(tasks_, costs_.begin(), &Task::cost);
    for (size_t i = 0; i < tasks_.size(); ++i) {
      for (const auto& [buffer, writer, bytes] : tasks_[i].reads) {
        if (lanes[i] == (writer == Task::kCaller ? 0 : lanes[writer]) || has_crossed_[buffer] != 0) continue;
        has_crossed_[buffer] = 1;
        costs_[i] += kLatency + bytes * kPerByte;
        if (writer != Task::kCaller) costs_[writer] += (kLatency + bytes * kPerByte) / 2;
      }
    }
    return std::accumulate(costs_.begin(), costs_.end(), 0.0F);
  }

  void enqueue(int task, int lane) {
    std::vector<int>& ready = ready_[lane];
    ready.push_back(task);
    for (size_t i = ready.size() - 1; i > 0 && priority_[ready[i - 1]] > priority_[task]; --i)
      std::swap(ready[i - 1], ready[i]);
  }

  Choice choose(int lane, float now) const {
    Choice best{std::numeric_limits<float>::infinity(), 0};
    for (int64_t position = std::ssize(ready_[lane]) - 1; position >= 0 && best.start > now; --position) {
      const float start = std::max(now, ready_at_[ready_[lane][position]]);
      if (start + 2 * kLatency < best.start) best = {start, position};
    }
    return best;
  }

  const std::vector<Task>& tasks_;
  std::vector<float> priority_;
  std::vector<float> costs_;
  std::vector<float> ready_at_;
  std::vector<size_t> pending_;
  std::vector<uint8_t> has_crossed_;
  /// Each lane's ready tasks, by ascending priority.
  std::array<std::vector<int>, 2> ready_;
  std::vector<int> order_;
  float makespan_ = 0;
};

/// Sorts the groups by descending total cost.
void sort_by_cost(std::vector<Group>& groups, const std::vector<Task>& tasks) {
  std::ranges::stable_sort(groups, std::greater(), [&](const Group& group) {
    return std::accumulate(group.begin(), group.end(), 0.0F,
                           [&](float sum, int i) { return sum + tasks[i].cost; });
  });
}

/// Groups the tasks that large temporaries connect, such as one network's. A lone task joins its parent.
std::vector<Group> branches_of(const Graph& graph, const std::vector<Task>& tasks) {
  const auto is_temporary = [&](const Task::Read& read) {
    return graph.buffers[read.buffer].kind == Buffer::Kind::temporary;
  };
  float largest = 0;
  for (const Task& task : tasks) {
    for (const Task::Read& read : task.reads)
      largest = std::max(largest, is_temporary(read) ? read.bytes : 0);
  }
  std::vector<int> labels(tasks.size());
  std::iota(labels.begin(), labels.end(), 0);
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const Task::Read& read : tasks[i].reads) {
      if (is_temporary(read) && read.bytes >= largest / 3)
        std::ranges::replace(labels, +labels[i], +labels[read.writer]);
    }
  }
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (std::ranges::count(labels, labels[i]) == 1) labels[i] = labels[std::max(tasks[i].parent, 0)];
  }
  std::vector<Group> branches(tasks.size());
  for (int i = 0; i < std::ssize(tasks); ++i) branches[labels[i]].push_back(i);
  std::erase_if(branches, [](const Group& group) { return group.empty(); });
  sort_by_cost(branches, tasks);
  return branches;
}

/// The moves of the local search: each task alone, and each task with its descendants in its branch.
std::vector<Group> subtrees_of(const std::vector<Task>& tasks, const std::vector<Group>& branches) {
  std::vector<Group> subtrees;
  for (const Group& branch : branches) {
    for (const int root : branch) {
      Group subtree = subtrees.emplace_back(Group{root});
      for (const int task : branch) {
        if (std::ranges::binary_search(subtree, tasks[task].parent)) subtree.push_back(task);
      }
      if (subtree.size() > 1) subtrees.push_back(subtree);
    }
  }
  sort_by_cost(subtrees, tasks);
  return subtrees;
}

Assignment search(const Graph& graph, const std::vector<Task>& tasks, ScheduleModel& model) {
  const std::vector<Group> branches = branches_of(graph, tasks);
  Assignment best(tasks.size());
  float best_time = model.simulate(best);
  size_t simulated = 0;
  const auto improves = [&](const Assignment& lanes) {
    simulated += tasks.size();
    if (simulated > kMaxTasksSimulated) return false;
    const float time = model.simulate(lanes);
    if (time >= best_time) return false;
    best_time = time;
    best = lanes;
    return true;
  };
  // Try every assignment of the costliest branches, in Gray code order: moving one alone seldom pays.
  const size_t combined = std::min<size_t>(branches.size(), kMaxCombined);
  Assignment lanes = best;
  for (size_t code = 1; code < size_t{1} << combined; ++code) {
    for (const int task : branches[std::countr_zero(code)]) lanes[task] ^= 1;
    improves(lanes);
  }
  const std::vector<Group> subtrees = subtrees_of(tasks, branches);
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (const Group& subtree : subtrees) {
      lanes = best;
      for (const int task : subtree) lanes[task] = 1 - best[subtree.front()];
      has_moved |= improves(lanes);
    }
  }
  return best;
}

/// Splits optimiser steps by parameter, so that each can run in the lane that computed its gradient.
std::vector<Instruction> split_optimizer_steps(const std::vector<Instruction>& code) {
  std::vector<Instruction> split;
  for (const Instruction& op : code) {
    if (!op.has(kOptimizerStep)) {
      split.push_back(op);
      continue;
    }
    const int64_t parameters = std::ssize(op.inputs) - 2;
    const int64_t each = std::ssize(op.outputs) / parameters;
    for (int64_t i = 0; i < parameters; ++i) {
      const auto first = op.outputs.begin() + i * each;
      split.push_back({op.op,
                       op.attrs,
                       {op.inputs[0], op.inputs[1], op.inputs[2 + i]},
                       {first, first + each},
                       op.in_place});
    }
  }
  return split;
}

bool can_use_lanes(const Graph& graph) {
  // A convolution uses all threads by itself. Host calls and collectives must run on the calling thread.
  const auto is_excluded = [](const Instruction& op) {
    return op.has(kConvolution | kCallsHost | kCollective);
  };
  size_t bytes = 0;
  size_t operands = 0;
  for (const Instruction& op : graph.code) {
    operands += op.inputs.size() + op.outputs.size();
    for (const Value& output : op.outputs) bytes += output.layout.extent_bytes();
  }
  return num_threads() > 1 && bytes <= kMaxBytes && graph.code.size() <= kMaxTasks &&
         operands <= kMaxOperands && std::ranges::none_of(graph.code, is_excluded);
}

}  // namespace

void deal_to_lanes(Graph& graph) {
  if (!can_use_lanes(graph)) return;
  Graph split = graph;
  split.code = split_optimizer_steps(graph.code);
  const std::vector<Task> tasks = tasks_of(split);
  float work = 0;
  for (const Task& task : tasks) work += task.cost;
  if (work < kMinWork) return;
  ScheduleModel model(tasks, graph.buffers.size());
  const Assignment lanes = search(split, tasks, model);
  model.simulate(lanes);
  if (model.makespan() > kMaxTimeRatio * work) return;

  graph.code.clear();
  std::vector<int> step_number(tasks.size());
  std::array<int, 2> counts{};
  for (const int task : model.order()) {
    Lane& lane = graph.code.emplace_back(std::move(split.code[task])).lane;
    lane.index = lanes[task];
    for (const int earlier : tasks[task].earlier) {
      if (lanes[earlier] != lanes[task]) lane.after = std::max(lane.after, step_number[earlier]);
    }
    step_number[task] = ++counts[lanes[task]];
  }
}

}  // namespace tachy::cpu
