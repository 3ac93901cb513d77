// Schedules tasks on two lanes by a local search that simulates each candidate assignment.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <unordered_map>
#include <utility>

#include <tachy/kernels/cpu/lanes/tasks.h>

namespace tachy::cpu {

using namespace detail;

namespace {

/// The number of branches whose assignments are all tried.
constexpr size_t kMaxCombined = 8;

/// The lane, 0 or 1, of each task.
using Assignment = std::vector<uint8_t>;
using Group = std::vector<int>;

/// Simulates list scheduling: a free lane runs its ready task with the longest critical path.
class ScheduleModel {
 public:
  explicit ScheduleModel(const std::vector<LaneTask>& tasks)
      : tasks_(tasks),
        priority_(critical_paths(tasks)),
        costs_(tasks.size()),
        ready_at_(tasks.size()),
        pending_(tasks.size()) {
    std::unordered_map<int, size_t> numbers;
    for (const LaneTask& task : tasks) {
      for (const LaneTask::Read& read : task.reads)
        buffers_.push_back(numbers.try_emplace(read.buffer, numbers.size()).first->second);
    }
    has_crossed_.resize(numbers.size());
  }

  /// Returns the makespan plus a fraction of the total work, which leads the search across plateaus.
  float simulate(const Assignment& lanes) {
    const float work = assign_costs(lanes);
    order_.clear();
    std::array<float, 2> clocks{0, 2 * kLaneLatency};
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
        ready_at_[later] =
            std::max(ready_at_[later], clocks[lane] + (lanes[later] == lane ? 0 : kLaneLatency));
        if (--pending_[later] == 0) enqueue(later, lanes[later]);
      }
    }
    makespan_ = std::max(clocks[0], clocks[1]) + 2 * kLaneLatency;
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
    std::ranges::transform(tasks_, costs_.begin(), &LaneTask::cost);
    auto next = buffers_.begin();
    for (size_t i = 0; i < tasks_.size(); ++i) {
      for (const auto& [in_graph, writer, bytes] : tasks_[i].reads) {
        const size_t buffer = *next++;
        if (lanes[i] == (writer == LaneTask::kCaller ? 0 : lanes[writer]) || has_crossed_[buffer] != 0)
          continue;
        has_crossed_[buffer] = 1;
        costs_[i] += kLaneLatency + bytes * kLanePerByte;
        if (writer != LaneTask::kCaller) costs_[writer] += (kLaneLatency + bytes * kLanePerByte) / 2;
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
      if (start + 2 * kLaneLatency < best.start) best = {start, position};
    }
    return best;
  }

  const std::vector<LaneTask>& tasks_;
  std::vector<float> priority_;
  std::vector<float> costs_;
  std::vector<float> ready_at_;
  std::vector<size_t> pending_;
  /// The buffer of each read in turn, numbered among those that the tasks read.
  std::vector<size_t> buffers_;
  std::vector<uint8_t> has_crossed_;
  /// Each lane's ready tasks, by ascending priority.
  std::array<std::vector<int>, 2> ready_;
  std::vector<int> order_;
  float makespan_ = 0;
};

/// Sorts the groups by descending total cost.
void sort_by_cost(std::vector<Group>& groups, const std::vector<LaneTask>& tasks) {
  std::ranges::stable_sort(groups, std::greater(), [&](const Group& group) {
    return std::accumulate(group.begin(), group.end(), 0.0F,
                           [&](float sum, int i) { return sum + tasks[i].cost; });
  });
}

/// Groups the tasks that large temporaries connect, such as one network's. A lone task joins its parent.
std::vector<Group> branches_of(const Graph& graph, const std::vector<LaneTask>& tasks) {
  const auto is_temporary = [&](const LaneTask::Read& read) {
    return read.writer != LaneTask::kCaller && graph.buffers[read.buffer].kind == Buffer::Kind::temporary;
  };
  float largest = 0;
  for (const LaneTask& task : tasks) {
    for (const LaneTask::Read& read : task.reads)
      largest = std::max(largest, is_temporary(read) ? read.bytes : 0);
  }
  std::vector<int> labels(tasks.size());
  std::iota(labels.begin(), labels.end(), 0);
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const LaneTask::Read& read : tasks[i].reads) {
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
std::vector<Group> subtrees_of(const std::vector<LaneTask>& tasks, const std::vector<Group>& branches) {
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

}  // namespace

LaneSchedule search_for_lanes(const Graph& graph, const std::vector<LaneTask>& tasks, size_t budget) {
  ScheduleModel model(tasks);
  const std::vector<Group> branches = branches_of(graph, tasks);
  Assignment best(tasks.size());
  float best_time = model.simulate(best);
  size_t simulated = 0;
  const auto improves = [&](const Assignment& lanes) {
    simulated += tasks.size();
    if (simulated > budget) return false;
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
  model.simulate(best);
  return {best, model.order(), model.makespan()};
}

}  // namespace tachy::cpu
