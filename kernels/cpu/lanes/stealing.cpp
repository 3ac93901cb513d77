// Schedules tasks as work stealing would. A task joins the lane that has most of its inputs, and a lane runs
// its tasks in the program's order, which keeps lifetimes short. An idle lane takes the other's last task,
// since that tends to start a branch of its own.

#include <algorithm>
#include <array>
#include <set>

#include <tachy/kernels/cpu/lanes/tasks.h>

namespace tachy::cpu {
namespace {

class WorkStealing {
 public:
  explicit WorkStealing(const std::vector<LaneTask>& tasks)
      : tasks_(tasks), pending_(tasks.size()), ends_(tasks.size()), has_crossed_(tasks.size()) {
    schedule_.lanes.resize(tasks.size());
    for (int i = 0; i < std::ssize(tasks); ++i) {
      pending_[i] = tasks[i].earlier.size();
      if (pending_[i] == 0) enqueue(i, 0);
    }
  }

  LaneSchedule run() && {
    while (schedule_.order.size() < tasks_.size()) {
      int lane = clocks_[1] < clocks_[0] ? 1 : 0;
      if (queues_[lane].empty() && !steal(lane)) lane = 1 - lane;
      execute(dequeue(*queues_[lane].begin(), lane), lane);
    }
    schedule_.makespan = std::max(clocks_[0], clocks_[1]) + 2 * kLaneLatency;
    return std::move(schedule_);
  }

 private:
  void enqueue(int task, int lane) {
    queues_[lane].insert(task);
    queued_[lane] += tasks_[task].cost;
  }

  int dequeue(int task, int lane) {
    queues_[lane].erase(task);
    queued_[lane] -= tasks_[task].cost;
    return task;
  }

  /// Whether the task would fetch this input, computed earlier in the run, from the other lane.
  bool crosses(int task, const LaneTask::Read& read, int lane) const {
    return read.writer >= 0 && read.writer < task && schedule_.lanes[read.writer] != lane &&
           !has_crossed_[read.writer];
  }

  float transfer_time(int task, int lane) const {
    float time = 0;
    for (const LaneTask::Read& read : tasks_[task].reads)
      time += crosses(task, read, lane) ? 1.5F * (kLaneLatency + read.bytes * kLanePerByte) : 0;
    return time;
  }

  float start_time(int task, int lane) const {
    float start = clocks_[lane];
    for (const int earlier : tasks_[task].earlier)
      start = std::max(start, ends_[earlier] + (schedule_.lanes[earlier] == lane ? 0 : kLaneLatency));
    return start;
  }

  bool steal(int thief) {
    const int victim = 1 - thief;
    const int task = *queues_[victim].rbegin();
    // Its result may have to cross back.
    const float here = start_time(task, thief) + 2 * (transfer_time(task, thief) + kLaneLatency);
    if (here >= std::max(start_time(task, victim), clocks_[victim] + queued_[victim] - tasks_[task].cost))
      return false;
    enqueue(dequeue(task, victim), thief);
    return true;
  }

  void execute(int task, int lane) {
    ends_[task] = clocks_[lane] = start_time(task, lane) + transfer_time(task, lane) + tasks_[task].cost;
    for (const LaneTask::Read& read : tasks_[task].reads) {
      if (crosses(task, read, lane)) has_crossed_[read.writer] = true;
    }
    schedule_.lanes[task] = static_cast<uint8_t>(lane);
    schedule_.order.push_back(task);
    for (const int later : tasks_[task].later) {
      if (--pending_[later] == 0)
        enqueue(later, transfer_time(later, 1 - lane) < transfer_time(later, lane) ? 1 - lane : lane);
    }
  }

  const std::vector<LaneTask>& tasks_;
  std::vector<size_t> pending_;
  std::vector<float> ends_;
  /// Whether both lanes have a task's result.
  std::vector<bool> has_crossed_;
  /// Each lane's ready tasks, their total cost, and the time at which the lane comes free.
  std::array<std::set<int>, 2> queues_;
  std::array<float, 2> queued_{};
  std::array<float, 2> clocks_{0, 2 * kLaneLatency};
  LaneSchedule schedule_;
};

}  // namespace

LaneSchedule steal_into_lanes(const std::vector<LaneTask>& tasks) { return WorkStealing(tasks).run(); }

}  // namespace tachy::cpu
