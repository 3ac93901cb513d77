#include <algorithm>
#include <span>
#include <utility>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/ops/image_schema.h>

namespace tachy::detail {
namespace {

const OpDef kForward{"library_norm"};
const OpDef kBackward{"library_norm_grad"};

/// The positions of the inputs of "batch_norm" and "batch_norm_grad".
enum Input : uint8_t { kX, kMean, kVariance, kWeight, kBias, kIncoming };

/// The three ops of one batch norm in a training step.
struct Positions {
  size_t moments;
  size_t norm;
  size_t gradient;
};

std::optional<Positions> find_partners(const Graph& graph, const Usage& usage, size_t at) {
  const Instruction& norm = graph.code[at];
  const int mean = norm.inputs[kMean].buffer;
  if (!usage.is_fixed(mean) || !usage.is_fixed(norm.outputs.front().buffer)) return std::nullopt;
  const size_t moments = usage.writers(mean).front();
  if (!graph.code[moments].is("channel_moments") || graph.code[moments].inputs.front() != norm.inputs[kX])
    return std::nullopt;
  for (const size_t reader : usage.readers(mean)) {
    const Instruction& gradient = graph.code[reader];
    if (!gradient.is("batch_norm_grad") ||
        !std::ranges::equal(norm.inputs, std::span(gradient.inputs).first(kIncoming)))
      continue;
    const NormAttrs back = NormAttrs::from(gradient.attrs);
    const NormAttrs forth = NormAttrs::from(norm.attrs);
    // The library would leave an addition to another pass over the images.
    const bool agree =
        back.relu == forth.relu && back.epsilon == forth.epsilon && !back.addend && !forth.addend;
    const auto is_steady = [&](const Value& x) {
      return !usage.is_written_between(x.buffer, moments, reader);
    };
    const auto is_ready = [&](Input i) { return is_steady(norm.inputs[i]); };
    if (agree && is_ready(kX) && is_ready(kWeight) && is_ready(kBias)) return Positions{moments, at, reader};
  }
  return std::nullopt;
}

/// Whether the library can read and write the operands where they lie.
bool has_plain_operands(const Instruction& norm, const Instruction& gradient) {
  const std::array images{&norm.inputs[kX], &norm.outputs.front(), &gradient.inputs[kIncoming],
                          &gradient.outputs.front()};
  const std::array vectors{&norm.inputs[kWeight], &norm.inputs[kBias]};
  return std::ranges::all_of(images,
                             [](const Value* x) {
                               return x->layout.rank() == 4 && is_channels_last(x->layout) &&
                                      x->layout.offset == 0;
                             }) &&
         std::ranges::all_of(vectors,
                             [](const Value* x) { return x->layout.is_dense() && x->layout.offset == 0; });
}

void rewrite(Graph& graph, const Positions& at, size_t state_bytes) {
  const Instruction norm = std::exchange(graph.code[at.norm], {});
  const std::vector<Value>& in = norm.inputs;
  const Value& y = norm.outputs.front();
  const Value state =
      graph.add_buffer({Buffer::Kind::temporary, state_bytes}, Layout::dense({state_bytes}, DType::uint8));
  graph.code[at.moments] = {
      &kForward, norm.attrs, {in[kX], in[kWeight], in[kBias]}, {y, in[kMean], in[kVariance], state}};

  Instruction& gradient = graph.code[at.gradient];
  gradient = {&kBackward,
              norm.attrs,
              {in[kX], in[kWeight], in[kBias], y, in[kMean], state, gradient.inputs[kIncoming]},
              gradient.outputs};
}

}  // namespace

void use_library_norms(Graph& graph) {
  if (!is_gpu(graph.device)) return;
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    const Instruction& norm = graph.code[i];
    if (!norm.is("batch_norm")) continue;
    const std::optional<Positions> at = find_partners(graph, usage, i);
    if (!at || !has_plain_operands(norm, graph.code[at->gradient])) continue;
    const std::optional<size_t> bytes =
        backend_for(graph.device).library_norm_bytes(norm.inputs[kX].layout, NormAttrs::from(norm.attrs));
    if (bytes) rewrite(graph, *at, *bytes);
  }
}

}  // namespace tachy::detail
