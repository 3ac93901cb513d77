#include <algorithm>
#include <set>

#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

const OpDef kFused{"fused", kElementwise};

/// Whether both ops compute in one type. A formula has only one, and must round as the separate ops would.
bool have_one_type(const Instruction& a, const Instruction& b, bool fuses_bfloat16) {
  std::set<DType> types;
  for (const auto* values : {&a.inputs, &a.outputs, &b.inputs, &b.outputs}) {
    for (const Value& value : *values) types.insert(value.layout.dtype);
  }
  types.erase(DType::boolean);
  return types.size() <= 1 && (fuses_bfloat16 || !types.contains(DType::bfloat16)) &&
         !types.contains(DType::uint8);
}

/// Appends the terms of `instruction` to `formula`, with its input i as argument `places[i]`.
void append_terms(Formula& formula, const Instruction& instruction, std::vector<int> places) {
  for (Term term : instruction.attrs.as<Formula>().terms) {
    for (int i = 0; i < info(term.fn).arity; ++i) term.args[i] = places[term.args[i]];
    // The kernel stores into any layout, so a copy at the end adds nothing.
    const int next = static_cast<int>(formula.input_count + formula.terms.size());
    const bool is_redundant = term.fn == Fn::copy && !formula.terms.empty() && term.args[0] == next - 1;
    places.push_back(is_redundant ? next - 1 : next);
    if (!is_redundant) formula.terms.push_back(term);
  }
}

/// `reader` with the formula of `producer` inlined, or nothing if they cannot be fused.
std::optional<Instruction> inlined(const Instruction& producer, const Instruction& reader,
                                   bool fuses_bfloat16) {
  const Value& produced = producer.outputs.front();
  const Value& output = reader.outputs.front();
  if (produced.layout.numel() != output.layout.numel() || !have_one_type(producer, reader, fuses_bfloat16))
    return std::nullopt;

  Instruction fused{&kFused, {}, {}, reader.outputs, reader.in_place};
  const auto place_of = [&](const Value& value) {
    const auto index = std::ranges::find(fused.inputs, value) - fused.inputs.begin();
    if (index == std::ssize(fused.inputs)) fused.inputs.push_back(value);
    return static_cast<int>(index);
  };
  std::vector<int> producer_places;
  for (const Value& input : producer.inputs) {
    const std::optional<Layout> layout = reshaped(input.layout, output.layout.shape);
    if (!layout) return std::nullopt;
    const Value value{input.buffer, *layout};
    // An element may be overwritten only by the one that is computed from it.
    if (overlap(value, output) && value != output) return std::nullopt;
    producer_places.push_back(place_of(value));
  }
  constexpr int kProduced = -1;
  std::vector<int> reader_places;
  for (const Value& input : reader.inputs) {
    if (input.buffer == produced.buffer && !input.layout.is_dense()) return std::nullopt;
    reader_places.push_back(input.buffer == produced.buffer ? kProduced : place_of(input));
  }

  const size_t count = fused.inputs.size();
  Formula formula{count};
  append_terms(formula, producer, producer_places);
  std::ranges::replace(reader_places, kProduced, static_cast<int>(count + formula.terms.size() - 1));
  append_terms(formula, reader, reader_places);
  if (count > Formula::kMaxInputs || formula.terms.size() > Formula::kMaxTerms) return std::nullopt;
  fused.attrs = formula;
  return fused;
}

}  // namespace

// The loop runs backward, so that a value with several readers is inlined once those have all been fused.
void fuse_elementwise(Graph& graph, bool fuses_bfloat16) {
  const Usage usage(graph);
  std::vector<size_t> now_at(graph.code.size());
  for (size_t i = graph.code.size(); i-- > 0;) {
    now_at[i] = i;
    Instruction& producer = graph.code[i];
    const int buffer = producer.outputs.front().buffer;
    const std::span<const size_t> readers = usage.readers(buffer);
    if (!producer.has(kElementwise) || !usage.is_fixed(buffer) || readers.empty()) continue;
    const size_t at = now_at[readers.front()];
    if (!graph.code[at].has(kElementwise) || !usage.can_sink(i, at) ||
        !std::ranges::all_of(readers, [&](size_t reader) { return now_at[reader] == at; })) {
      continue;
    }
    if (std::optional<Instruction> fused = inlined(producer, graph.code[at], fuses_bfloat16)) {
      graph.code[at] = std::move(*fused);
      producer = {};
      now_at[i] = at;
    }
  }
}

}  // namespace tachy::detail
