#include <algorithm>

#include <tachy/kernels/cpu/passes/tasks.h>

namespace tachy::cpu {

using namespace detail;

namespace {

/// Fitted to profiles of the agents' updates.
double cost_of(const Instruction& op) {
  constexpr double kDispatch = 0.08;
  const auto results = static_cast<double>(op.outputs.front().layout.numel());
  if (op.is(ops::matmul)) {
    const Layout& a = op.inputs[0].layout;
    const double touched = results + static_cast<double>(a.numel() + op.inputs[1].layout.numel());
    const double squashed = op.attrs.as<Epilogue>().activation == Fn::tanh ? results : 0;
    return kDispatch + op.op->flops(op.call()) * 1e-5 + touched * 8e-5 + squashed * 6e-4;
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

}  // namespace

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
    }
    for (const Value& output : op.outputs) note(output, true);
  }
  return tasks;
}

}  // namespace tachy::cpu
