// Describes each kernel of a program: its work, the device's limits for that, and where it came from.

#include <algorithm>
#include <cmath>

#include <tachy/core/compiler/cache.h>
#include <tachy/core/compiler/sources.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops/image_schema.h>

namespace tachy::detail {
namespace {

/// A broadcast element counts once.
double distinct_bytes(const Value& value) {
  const Layout& x = value.layout;
  double bytes = size_of(x.dtype);
  for (int axis = 0; axis < x.rank(); ++axis) bytes *= x.strides[axis] == 0 ? 1 : x.shape[axis];
  return std::min<double>(bytes, x.extent_bytes());
}

/// The bytes that any kernel for the instruction must read or write.
double moved_bytes(const Instruction& op) {
  double read = 0;
  double written = 0;
  for (const Value& output : op.outputs) written += distinct_bytes(output);
  for (auto input = op.inputs.begin(); input != op.inputs.end(); ++input) {
    const bool is_part = op.has(kReadsPart) && input == op.inputs.begin();
    const bool is_repeat = input != op.inputs.begin() && *input == *(input - 1);
    if (!is_repeat) read += is_part ? std::min(distinct_bytes(*input), written) : distinct_bytes(*input);
  }
  if (op.has(kOptimizerStep)) return read + 2 * written;
  return read + (op.is(ops::put) ? std::min(read, written) : written);
}

double seconds_to_move(double bytes, const Peaks& peaks) {
  const auto size = static_cast<size_t>(std::log2(std::max(bytes, 1.0)));
  return bytes / peaks.bandwidths[std::min(size, peaks.bandwidths.size() - 1)];
}

}  // namespace

std::vector<OpProfile> Variant::profile() const {
  const Graph& graph = program.graph();
  const std::vector<double> seconds = program.mean_seconds();
  const Peaks peaks = seconds.empty() ? Peaks() : backend_for(graph.device).peaks();
  const std::vector<std::vector<size_t>> sources = find_sources(recording.graph, graph);
  std::vector<OpProfile> ops;
  for (size_t i = 0; i < graph.code.size(); ++i) {
    const Instruction& instruction = graph.code[i];
    OpProfile& op = ops.emplace_back();
    op.name = instruction.op->name;
    op.algorithm = program.algorithm(i);
    // A program that is timed runs in one lane.
    const bool is_second = instruction.lane.index == 1 && seconds.empty();
    op.description = fmt::format("{}{}{}{}", describe(graph, instruction), op.algorithm.empty() ? "" : " by ",
                                 op.algorithm, is_second ? " in the second lane" : "");
    if (instruction.has(kConvolution)) op.layer = layer_name(instruction.call());
    if (instruction.op->flops != nullptr) op.flops = instruction.op->flops(instruction.call());
    op.bytes = moved_bytes(instruction);
    for (const size_t source : sources[i]) op.sources.emplace_back(recording.graph.code[source].op->name);
    if (!sources[i].empty() && !recording.locations.empty())
      op.location = recording.locations[sources[i].front()];
    if (seconds.empty()) continue;
    op.seconds = seconds[i];
    op.arithmetic_seconds = op.flops / peaks.flops;
    op.memory_seconds = seconds_to_move(op.bytes, peaks);
  }
  return ops;
}

}  // namespace tachy::detail
