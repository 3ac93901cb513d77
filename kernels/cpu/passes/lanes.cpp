// A local search over which lane each task takes, each guess judged by playing it through.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include <tachy/core/cpu.h>
#include <tachy/kernels/cpu/passes/passes.h>
#include <tachy/kernels/cpu/passes/tasks.h>

namespace tachy::cpu {

using namespace detail;

namespace {

// In microseconds, as measured between two cores that share no cache.
constexpr float kLatency = 0.25F;
constexpr float kPerByte = 1.1e-4F;
constexpr float kLeastWork = 25;
/// The share of one thread's time that two must stay under.
constexpr float kWorthwhile = 0.87F;
/// These bound the time that the search takes, and the memory that the lanes cannot share.
constexpr size_t kMostTasks = 600;
constexpr size_t kMostOperands = 8 * kMostTasks;
constexpr size_t kMostCombined = 8;
constexpr size_t kMostTasksPlayed = 250'000;
constexpr size_t kMostBytes = size_t{64} << 20;

using Sides = std::vector<uint8_t>;
using Group = std::vector<int>;

/// A lane that is free takes, of its tasks that are ready, the one with the most work behind it.
class ScheduleModel {
 public:
  ScheduleModel(const std::vector<Task>& tasks, size_t buffers)
      : tasks_(tasks),
        urgency_(tasks.size()),
        costs_(tasks.size()),
        ready_at_(tasks.size()),
        awaited_(tasks.size()),
        has_crossed_(buffers) {
    for (size_t i = tasks.size(); i-- > 0;) {
      for (const int later : tasks[i].later) urgency_[i] = std::max(urgency_[i], urgency_[later]);
      urgency_[i] += tasks[i].cost;
    }
  }

  /// The time that it takes; and a little of all the work, which leads the search across plateaus.
  float play(const Sides& sides) {
    const float work = price(sides);
    order_.clear();
    std::array<float, 2> clocks{0, 2 * kLatency};
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      ready_at_[i] = 0;
      awaited_[i] = tasks_[i].earlier.size();
      if (awaited_[i] == 0) enqueue(i, sides[i]);
    }
    while (order_.size() < tasks_.size()) {
      const std::array choices{choose(0, clocks[0]), choose(1, clocks[1])};
      const int side = choices[1].start < choices[0].start ? 1 : 0;
      const int task = ready_[side][choices[side].place];
      ready_[side].erase(ready_[side].begin() + choices[side].place);
      clocks[side] = choices[side].start + costs_[task];
      order_.push_back(task);
      for (const int later : tasks_[task].later) {
        ready_at_[later] = std::max(ready_at_[later], clocks[side] + (sides[later] == side ? 0 : kLatency));
        if (--awaited_[later] == 0) enqueue(later, sides[later]);
      }
    }
    span_ = std::max(clocks[0], clocks[1]) + 2 * kLatency;
    return span_ + work / 16;
  }

  /// Of the latest play. The order is by start.
  const std::vector<int>& order() const { return order_; }
  float span() const { return span_; }

 private:
  struct Choice {
    float start;
    int64_t place;
  };

  /// What crosses between the lanes costs its first reader the fetch, and its writer half as much to take
  /// back.
  float price(const Sides& sides) {
    std::ranges::fill(has_crossed_, 0);
    std::ranges::transform(tasks_, costs_.begin(), &Task::cost);
    for (size_t i = 0; i < tasks_.size(); ++i) {
      for (const auto& [buffer, writer, bytes] : tasks_[i].reads) {
        if (sides[i] == (writer == Task::kCaller ? 0 : sides[writer]) || has_crossed_[buffer] != 0) continue;
        has_crossed_[buffer] = 1;
        costs_[i] += kLatency + bytes * kPerByte;
        if (writer != Task::kCaller) costs_[writer] += (kLatency + bytes * kPerByte) / 2;
      }
    }
    return std::accumulate(costs_.begin(), costs_.end(), 0.0F);
  }

  void enqueue(int task, int side) {
    std::vector<int>& ready = ready_[side];
    ready.push_back(task);
    for (size_t i = ready.size() - 1; i > 0 && urgency_[ready[i - 1]] > urgency_[task]; --i)
      std::swap(ready[i - 1], ready[i]);
  }

  Choice choose(int side, float now) const {
    Choice best{std::numeric_limits<float>::infinity(), 0};
    for (int64_t place = std::ssize(ready_[side]) - 1; place >= 0 && best.start > now; --place) {
      const float start = std::max(now, ready_at_[ready_[side][place]]);
      if (start + 2 * kLatency < best.start) best = {start, place};
    }
    return best;
  }

  const std::vector<Task>& tasks_;
  std::vector<float> urgency_;
  std::vector<float> costs_;
  std::vector<float> ready_at_;
  std::vector<size_t> awaited_;
  std::vector<uint8_t> has_crossed_;
  /// The most urgent is last.
  std::array<std::vector<int>, 2> ready_;
  std::vector<int> order_;
  float span_ = 0;
};

/// The task that gives each the most bytes within a run, or -1.
std::vector<int> parents_of(const std::vector<Task>& tasks) {
  std::vector<int> parents(tasks.size(), -1);
  for (int i = 0; i < std::ssize(tasks); ++i) {
    std::pair<float, int> best{0, -1};
    for (const Task::Read& read : tasks[i].reads) {
      if (read.writer >= 0 && read.writer < i) best = std::max(best, {read.bytes, read.writer});
    }
    parents[i] = best.second;
  }
  return parents;
}

/// The costliest first.
void sort_by_cost(std::vector<Group>& groups, const std::vector<Task>& tasks) {
  std::ranges::stable_sort(groups, std::greater(), [&](const Group& group) {
    return std::accumulate(group.begin(), group.end(), 0.0F,
                           [&](float sum, int i) { return sum + tasks[i].cost; });
  });
}

/// Tasks that large temporaries join, such as one network's passes. Any other goes with its parent.
std::vector<Group> branches_of(const Graph& graph, const std::vector<Task>& tasks,
                               const std::vector<int>& parents) {
  const auto is_temporary = [&](const Task::Read& read) {
    return graph.buffers[read.buffer].kind == Buffer::Kind::temporary;
  };
  float largest = 0;
  for (const Task& task : tasks) {
    for (const Task::Read& read : task.reads)
      largest = std::max(largest, is_temporary(read) ? read.bytes : 0);
  }
  std::vector<int> names(tasks.size());
  std::iota(names.begin(), names.end(), 0);
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const Task::Read& read : tasks[i].reads) {
      if (is_temporary(read) && read.bytes >= largest / 3)
        std::ranges::replace(names, +names[i], +names[read.writer]);
    }
  }
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (std::ranges::count(names, names[i]) == 1) names[i] = names[std::max(parents[i], 0)];
  }
  std::vector<Group> branches(tasks.size());
  for (int i = 0; i < std::ssize(tasks); ++i) branches[names[i]].push_back(i);
  std::erase_if(branches, [](const Group& group) { return group.empty(); });
  sort_by_cost(branches, tasks);
  return branches;
}

/// Each task of a branch with its descendants there, and by itself.
std::vector<Group> twigs_of(const std::vector<Task>& tasks, const std::vector<Group>& branches,
                            const std::vector<int>& parents) {
  std::vector<Group> twigs;
  for (const Group& branch : branches) {
    for (const int root : branch) {
      Group twig = twigs.emplace_back(Group{root});
      for (const int task : branch) {
        if (std::ranges::binary_search(twig, parents[task])) twig.push_back(task);
      }
      if (twig.size() > 1) twigs.push_back(twig);
    }
  }
  sort_by_cost(twigs, tasks);
  return twigs;
}

Sides search(const Graph& graph, const std::vector<Task>& tasks, ScheduleModel& model) {
  const std::vector<int> parents = parents_of(tasks);
  const std::vector<Group> branches = branches_of(graph, tasks, parents);
  Sides best(tasks.size());
  float least = model.play(best);
  size_t played = 0;
  const auto wins = [&](const Sides& sides) {
    played += tasks.size();
    if (played > kMostTasksPlayed) return false;
    const float time = model.play(sides);
    if (time >= least) return false;
    least = time;
    best = sides;
    return true;
  };
  // The costliest branches in every combination, since moving one alone seldom pays.
  const size_t combined = std::min<size_t>(branches.size(), kMostCombined);
  Sides sides = best;
  for (size_t code = 1; code < size_t{1} << combined; ++code) {
    for (const int task : branches[std::countr_zero(code)]) sides[task] ^= 1;
    wins(sides);
  }
  const std::vector<Group> twigs = twigs_of(tasks, branches, parents);
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (const Group& twig : twigs) {
      sides = best;
      for (const int task : twig) sides[task] = 1 - best[twig.front()];
      has_moved |= wins(sides);
    }
  }
  return best;
}

/// A parameter is best updated where its gradient was computed.
std::vector<Instruction> with_updates_apart(const std::vector<Instruction>& code) {
  std::vector<Instruction> apart;
  for (const Instruction& op : code) {
    if (!op.has(kOptimizerStep)) {
      apart.push_back(op);
      continue;
    }
    const int64_t parameters = std::ssize(op.inputs) - 2;
    const int64_t each = std::ssize(op.outputs) / parameters;
    for (int64_t i = 0; i < parameters; ++i) {
      const auto first = op.outputs.begin() + i * each;
      apart.push_back({op.op,
                       op.attrs,
                       {op.inputs[0], op.inputs[1], op.inputs[2 + i]},
                       {first, first + each},
                       op.in_place});
    }
  }
  return apart;
}

bool may_share(const Graph& graph) {
  // A convolution has work for all threads, and the other two kinds must run on the caller's.
  const auto stays = [](const Instruction& op) { return op.has(kConvolution | kCallsHost | kCollective); };
  size_t bytes = 0;
  size_t operands = 0;
  for (const Instruction& op : graph.code) {
    operands += op.inputs.size() + op.outputs.size();
    for (const Value& output : op.outputs) bytes += output.layout.extent_bytes();
  }
  return num_threads() > 1 && bytes <= kMostBytes && graph.code.size() <= kMostTasks &&
         operands <= kMostOperands && std::ranges::none_of(graph.code, stays);
}

}  // namespace

void deal_to_lanes(Graph& graph) {
  if (!may_share(graph)) return;
  Graph apart = graph;
  apart.code = with_updates_apart(graph.code);
  const std::vector<Task> tasks = tasks_of(apart);
  float work = 0;
  for (const Task& task : tasks) work += task.cost;
  if (work < kLeastWork) return;
  ScheduleModel model(tasks, graph.buffers.size());
  const Sides sides = search(apart, tasks, model);
  model.play(sides);
  if (model.span() > kWorthwhile * work) return;

  graph.code.clear();
  std::vector<int> done_with(tasks.size());
  std::array<int, 2> counts{};
  for (const int task : model.order()) {
    Lane& lane = graph.code.emplace_back(std::move(apart.code[task])).lane;
    lane.side = sides[task];
    for (const int earlier : tasks[task].earlier) {
      if (sides[earlier] != sides[task]) lane.after = std::max(lane.after, done_with[earlier]);
    }
    done_with[task] = ++counts[sides[task]];
  }
}

}  // namespace tachy::cpu
