#include <algorithm>
#include <numeric>

#include <tachy/core/ops/group_norm.h>
#include <tachy/kernels/cpu/images/activated_norm.h>
#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy::cpu {

using namespace detail;

void overwrite_gradients(Graph& graph) {
  const Usage usage(graph);
  std::vector<int> renamed(graph.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& op = graph.code[i];
    const bool is_activated = op.is(ops::activated_norm_grad) || op.is(ops::activated_group_norm_grad);
    const bool has_moments = op.is(ops::activated_norm_grad) || is_batch_norm(op, ops::norm_grad);
    if (!is_activated && !has_moments && !op.is(ops::group_norm_grad)) continue;
    const Value& result = op.outputs.front();
    const auto is_spent = [&](const Value& x) {
      return usage.is_fixed(x.buffer) && usage.readers(x.buffer).back() == i &&
             std::ranges::count(op.inputs, x.buffer, &Value::buffer) == 1 && x.layout.offset == 0 &&
             graph.buffers[x.buffer].bytes == graph.buffers[result.buffer].bytes &&
             // A formula's inputs have the result's order in memory, under any shape.
             (is_activated ? x.layout.is_dense() && x.layout.numel() == result.layout.numel()
                           : x.layout == result.layout);
    };
    // An activated gradient is stored before its addend is read.
    const bool skips_addend = is_activated && op.attrs.as<ActivatedNormAttrs>().norm.addend;
    const auto spent =
        std::find_if(op.inputs.begin() + (has_moments ? kNormVariance : kNormBias) + (skips_addend ? 2 : 1),
                     op.inputs.end(), is_spent);
    if (spent == op.inputs.end() || !usage.is_fixed(result.buffer) || result.layout.offset != 0) continue;
    renamed[result.buffer] = renamed[spent->buffer];
    op.in_place = true;
  }
  for (Instruction& op : graph.code) {
    for (auto* values : {&op.inputs, &op.outputs}) {
      for (Value& value : *values) value.buffer = renamed[value.buffer];
    }
  }
}

}  // namespace tachy::cpu
