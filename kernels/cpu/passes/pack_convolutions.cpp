#include <algorithm>
#include <map>

#include <tachy/core/compiler/packed_weights.h>
#include <tachy/kernels/cpu/images/packed_conv.h>
#include <tachy/kernels/cpu/passes/passes.h>

const tachy::detail::OpDef tachy::detail::ops::pack_conv2d{"pack_conv2d", kPacks};

namespace tachy::cpu {

using namespace detail;

void pack_convolutions(Graph& graph) {
  // Weights that are being trained would be packed again on each call.
  if (std::ranges::any_of(graph.code, [](const Instruction& op) { return op.is(ops::conv2d_weight_grad); }))
    return;
  const Usage usage(graph);
  std::vector<Instruction> code;
  // The positions in `code` of the ops that pack each weight, keyed by its buffer and offset.
  std::map<std::pair<int, int64_t>, std::vector<size_t>> packers;
  const auto pack = [&](Instruction& op) {
    ConvAttrs attrs = op.attrs.as<ConvAttrs>();
    const Value weight = op.inputs[1];
    if (!is_read_only(graph, usage, weight.buffer) || weight.layout.dtype != DType::float32 ||
        attrs.options.groups > 1 || op.outputs[0].layout.numel() == 0)
      return;
    const PackedConv form = packed_form(op.call());
    if (form.size == 0) return;
    std::vector<size_t>& earlier = packers[{weight.buffer, weight.layout.offset}];
    auto same = std::ranges::find_if(earlier, [&](size_t i) {
      return code[i].inputs[0] == weight && code[i].attrs.as<PackedConv>() == form;
    });
    if (same == earlier.end()) {
      same = earlier.insert(same, code.size());
      const Layout layout = Layout::dense({form.size}, DType::float32);
      code.push_back({&ops::pack_conv2d,
                      form,
                      {weight},
                      {graph.add_buffer({Buffer::Kind::temporary, layout.extent_bytes()}, layout)}});
    }
    attrs.packed = true;
    op.attrs = attrs;
    op.inputs.push_back(code[*same].outputs[0]);
  };
  for (Instruction& op : graph.code) {
    if (op.has(kConvolution)) pack(op);
    code.push_back(std::move(op));
  }
  graph.code = std::move(code);
}

}  // namespace tachy::cpu
