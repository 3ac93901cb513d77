// Cuts a program at the ops that use all threads by themselves, and puts the stretches between them on two
// lanes.

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include <tachy/core/compiler/lifetimes.h>
#include <tachy/core/cpu.h>
#include <tachy/kernels/cpu/lanes/tasks.h>
#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy::cpu {

using namespace detail;

namespace {

/// The microseconds of work from which an op runs alone, and below which a stretch stays on one thread.
constexpr float kAloneWork = 500;
constexpr float kMinWork = 25;
/// Two lanes are used only if they take less than this fraction of the time on one thread.
constexpr float kMaxTimeRatio = 0.87F;
/// The most tasks that the local search takes, and the tasks that it simulates for a stretch and for a
/// program.
constexpr size_t kMaxSearched = 600;
constexpr size_t kStretchBudget = 250'000;
constexpr size_t kProgramBudget = 1'000'000;
/// How far one lane may run ahead of the other, in the bytes that it has passed to it.
constexpr float kMaxUnread = 2 << 20;
/// The memory that lanes may add to a program's, beyond a sixteenth of it.
constexpr size_t kMaxAddedBytes = size_t{16} << 20;

/// Splits optimiser steps by parameter, so that each can run in the lane that computed its gradient.
std::vector<Instruction> split_optimizer_steps(std::span<const Instruction> code) {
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

bool runs_alone(const Instruction& op) {
  return op.has(kCallsHost | kCollective) || cost_of(op) >= kAloneWork;
}

/// A schedule that beats running the tasks in turn, each on all threads, if one is found.
std::optional<LaneSchedule> schedule_of(const Graph& graph, const std::vector<LaneTask>& tasks) {
  float work = 0;
  float in_turn = 0;
  size_t reads = 0;
  for (const LaneTask& task : tasks) {
    work += task.cost;
    in_turn += std::min(task.cost, 0.6F * task.cost + 10);
    reads += task.reads.size();
  }
  const float limit = std::min(kMaxTimeRatio * work, in_turn);
  if (work < kMinWork || std::ranges::max(critical_paths(tasks)) > limit) return std::nullopt;
  const size_t budget = std::min(kStretchBudget, kProgramBudget * tasks.size() / graph.code.size());
  LaneSchedule schedule = tasks.size() <= kMaxSearched && reads <= 8 * kMaxSearched
                              ? search_for_lanes(graph, tasks, budget)
                              : steal_into_lanes(tasks);
  return schedule.makespan <= limit ? std::optional(std::move(schedule)) : std::nullopt;
}

/// Appends the instructions of the tasks in the schedule's order, with their lanes and waits.
void append_scheduled(std::span<const Instruction> stretch, const std::vector<LaneTask>& tasks,
                      const LaneSchedule& schedule, std::vector<Instruction>& code) {
  std::vector<int> step_number(tasks.size());
  std::array<int, 2> counts{};
  // Each lane's steps that read from the other and have not been waited for, and those bytes. Only a wait
  // frees them.
  std::array<std::deque<std::pair<int, float>>, 2> fetches;
  std::array<float, 2> fetched{};
  for (const int task : schedule.order) {
    const int own = schedule.lanes[task];
    Lane& lane = code.emplace_back(stretch[task]).lane = {own, 0};
    for (const int earlier : tasks[task].earlier) {
      if (schedule.lanes[earlier] != own) lane.after = std::max(lane.after, step_number[earlier]);
    }
    for (auto& other = fetches[1 - own]; other.size() > 2 && fetched[1 - own] > kMaxUnread;
         other.pop_front()) {
      lane.after = std::max(lane.after, other.front().first);
      fetched[1 - own] -= other.front().second;
    }
    step_number[task] = ++counts[own];
    for (const LaneTask::Read& read : tasks[task].reads) {
      if (read.writer >= 0 && read.writer < task && schedule.lanes[read.writer] != own)
        fetched[own] += fetches[own].emplace_back(counts[own], read.bytes).second;
    }
  }
}

size_t arena_bytes_of(const Graph& graph) { return plan_arena(lifetimes_of(graph, {}, kAlignment)).bytes; }

}  // namespace

void deal_to_lanes(Graph& graph) {
  if (num_threads() == 1) return;
  // The stretches, in the code as it is and with its optimiser steps split.
  struct Stretch {
    size_t begin, end, split_begin, split_end;
  };
  std::vector<Stretch> stretches;
  std::vector<Instruction> code = std::exchange(graph.code, {});
  for (size_t begin = 0; begin < code.size();) {
    size_t end = begin;
    while (end < code.size() && !runs_alone(code[end])) ++end;
    const size_t split_begin = graph.code.size();
    std::ranges::move(split_optimizer_steps(std::span(code).subspan(begin, end - begin)),
                      std::back_inserter(graph.code));
    stretches.push_back({begin, end, split_begin, graph.code.size()});
    if (end < code.size()) graph.code.push_back(code[end]);
    begin = end + 1;
  }

  const Usage usage(graph);
  std::vector<Instruction> dealt;
  size_t done = 0;
  const auto append_alone = [&](size_t end) {
    for (; done < end; ++done) dealt.emplace_back(code[done]).lane = {kAlone, 0};
  };
  for (const auto& [begin, end, split_begin, split_end] : stretches) {
    if (end - begin < 2) continue;
    const std::vector<LaneTask> tasks = tasks_of(graph, usage, split_begin, split_end);
    if (const std::optional<LaneSchedule> schedule = schedule_of(graph, tasks)) {
      append_alone(begin);
      append_scheduled(std::span(graph.code).subspan(split_begin), tasks, *schedule, dealt);
      done = end;
    }
  }
  if (dealt.empty()) {
    graph.code = std::move(code);
    return;
  }
  append_alone(code.size());
  graph.code = std::move(code);
  const size_t bytes = arena_bytes_of(graph);
  std::swap(graph.code, dealt);
  if (arena_bytes_of(graph) > bytes + bytes / 16 + kMaxAddedBytes) std::swap(graph.code, dealt);
}

}  // namespace tachy::cpu
