#include <algorithm>
#include <span>
#include <utility>

#include <tachy/kernels/cuda/images/batch_norm.h>
#include <tachy/kernels/cuda/passes/passes.h>

namespace tachy::cuda {

using namespace detail;

const OpDef kCudnnNorm{"norm_in_cudnn"};
const OpDef kCudnnNormGrad{"norm_grad_in_cudnn"};

namespace {

/// The position of the result's gradient among the inputs of norm_grad.
constexpr int kIncoming = kNormVariance + 1;

/// The three ops of one batch norm in a training step.
struct Positions {
  size_t moments;
  size_t norm;
  size_t gradient;
};

std::optional<Positions> find_related_ops(const Graph& graph, const Usage& usage, size_t at) {
  const Instruction& norm = graph.code[at];
  const int mean = norm.inputs[kNormMean].buffer;
  if (!usage.is_fixed(mean) || !usage.is_fixed(norm.outputs.front().buffer)) return std::nullopt;
  const size_t moments = usage.writers(mean).front();
  if (!graph.code[moments].is(ops::channel_moments) ||
      graph.code[moments].inputs.front() != norm.inputs[kNormX])
    return std::nullopt;
  for (const size_t reader : usage.readers(mean)) {
    const Instruction& gradient = graph.code[reader];
    if (!gradient.is(ops::norm_grad) ||
        !std::ranges::equal(norm.inputs, std::span(gradient.inputs).first(kIncoming)))
      continue;
    const NormAttrs back = gradient.attrs.as<NormAttrs>();
    const NormAttrs forth = norm.attrs.as<NormAttrs>();
    // With cuDNN, a fused addition would need another pass over the images.
    const bool match =
        back.relu == forth.relu && back.epsilon == forth.epsilon && !back.addend && !forth.addend;
    const auto is_unchanged = [&](const Value& x) {
      return !usage.is_written_between(x.buffer, moments, reader);
    };
    if (match && std::ranges::all_of(std::span(norm.inputs).first(kNormMean), is_unchanged))
      return Positions{moments, at, reader};
  }
  return std::nullopt;
}

/// Whether cuDNN can read and write the operands without a copy.
bool has_plain_operands(const Instruction& norm, const Instruction& gradient) {
  const auto is_nhwc = [](const Value& x) {
    return x.layout.rank() == 4 && is_channels_last(x.layout) && x.layout.offset == 0;
  };
  const auto is_dense = [](const Value& x) { return x.layout.is_dense() && x.layout.offset == 0; };
  return is_nhwc(norm.inputs[kNormX]) && is_nhwc(norm.outputs[0]) && is_nhwc(gradient.inputs[kIncoming]) &&
         is_nhwc(gradient.outputs[0]) && is_dense(norm.inputs[kNormWeight]) &&
         is_dense(norm.inputs[kNormBias]);
}

void rewrite(Graph& graph, const Positions& at, size_t state_bytes) {
  const Instruction norm = std::exchange(graph.code[at.norm], {});
  const std::vector<Value>& in = norm.inputs;
  const Value& y = norm.outputs.front();
  const Value state =
      graph.add_buffer({Buffer::Kind::temporary, state_bytes}, Layout::dense({state_bytes}, DType::uint8));
  graph.code[at.moments] = {&kCudnnNorm,
                            norm.attrs,
                            {in[kNormX], in[kNormWeight], in[kNormBias]},
                            {y, in[kNormMean], in[kNormVariance], state}};

  Instruction& gradient = graph.code[at.gradient];
  gradient = {
      &kCudnnNormGrad,
      norm.attrs,
      {in[kNormX], in[kNormWeight], in[kNormBias], y, in[kNormMean], state, gradient.inputs[kIncoming]},
      gradient.outputs};
}

}  // namespace

void use_library_norms(Gpu& gpu, Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    const Instruction& norm = graph.code[i];
    if (!is_batch_norm(norm, ops::norm)) continue;
    const std::optional<Positions> at = find_related_ops(graph, usage, i);
    if (!at || !has_plain_operands(norm, graph.code[at->gradient])) continue;
    const std::optional<size_t> bytes = gpu.use("batch_norm", [&] {
      return library_norm_bytes(gpu, norm.inputs[kNormX].layout, norm.attrs.as<NormAttrs>());
    });
    if (bytes) rewrite(graph, *at, *bytes);
  }
}

}  // namespace tachy::cuda
