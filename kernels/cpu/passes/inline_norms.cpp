#include <algorithm>

#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy::cpu {

using namespace detail;

void inline_norms(Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    Instruction& norm = graph.code[i];
    if (!norm.is(ops::norm)) continue;
    const NormAttrs attrs = norm.attrs.as<NormAttrs>();
    const Value& x = norm.outputs.front();
    if (!attrs.relu || attrs.addend || x.layout.dtype == DType::bfloat16 || !usage.is_fixed(x.buffer))
      continue;
    const auto can_fuse_into = [&](size_t reader) {
      const Instruction& op = graph.code[reader];
      return (op.is(ops::conv2d) || op.is(ops::conv2d_weight_grad)) && op.inputs.front() == x &&
             std::ranges::count(op.inputs, x.buffer, &Value::buffer) == 1 && usage.can_sink(i, reader);
    };
    if (!std::ranges::all_of(usage.readers(x.buffer), can_fuse_into)) continue;
    for (const size_t reader : usage.readers(x.buffer)) {
      Instruction& op = graph.code[reader];
      ConvAttrs conv = op.attrs.as<ConvAttrs>();
      conv.normalises_x = true;
      conv.x_epsilon = attrs.epsilon;
      op.attrs = conv;
      op.inputs.front() = norm.inputs.front();
      op.inputs.insert(op.inputs.begin() + 2, norm.inputs.begin() + 1, norm.inputs.end());
    }
    norm = {};
  }
}

}  // namespace tachy::cpu
