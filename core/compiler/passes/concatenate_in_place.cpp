#include <algorithm>
#include <optional>

#include <tachy/core/compiler/passes/concatenate_in_place.h>

namespace tachy::detail {
namespace {

const OpDef kCopyOfPart{"copy", kElementwise};

/// The place of each input of a concatenation within `whole`, which is its output or where that has moved.
std::vector<Value> places_of_parts(const Instruction& joined, Value whole) {
  const int axis = axis_of(joined.attrs);
  return map_to_vector(joined.inputs, [&](const Value& part) {
    Value place = whole;
    place.layout.shape[axis] = part.layout.shape[axis];
    whole.layout.offset += part.layout.shape[axis] * whole.layout.strides[axis];
    return place;
  });
}

/// Moves whole temporaries into other buffers.
class PartPlacement {
 public:
  PartPlacement(const Graph& graph, bool (*takes_any_strides)(const Instruction&))
      : graph_(graph),
        takes_any_strides_(takes_any_strides),
        usage_(graph),
        homes_(graph.buffers.size()),
        is_home_(graph.buffers.size()) {}

  /// Where the elements of `value` lie after the moves so far.
  Value moved(const Value& value) const {
    return homes_[value.buffer] ? *at_home(value, *homes_[value.buffer]) : value;
  }

  /// If the parts already lie side by side, moves the result onto them. If not, moves them into the result.
  void place(const Instruction& joined) {
    const Value& output = joined.outputs.front();
    if (usage_.writers(output.buffer).size() != 1) return;
    const Value first = moved(joined.inputs.front());
    Value onto{first.buffer, output.layout};
    onto.layout.offset = first.layout.offset;
    const auto is_there = [&](const Value& part, const Value& place) {
      return usage_.is_fixed(part.buffer) && is_at(part, place);
    };
    if (std::ranges::equal(joined.inputs, places_of_parts(joined, onto), is_there) && try_move(output, onto))
      return;
    const std::vector<Value> places = places_of_parts(joined, moved(output));
    for (size_t i = 0; i < places.size(); ++i) try_move(joined.inputs[i], places[i]);
  }

  bool is_at(const Value& part, const Value& place) const {
    const Value now = moved(part);
    return now.buffer == place.buffer && now.layout.offset == place.layout.offset &&
           same_places(now.layout, place.layout);
  }

 private:
  /// A view of a whole buffer, and where its elements go.
  struct Home {
    Layout whole;
    Value place;
  };

  static std::optional<Value> at_home(const Value& value, const Home& home) {
    const auto& [buffer, place] = home.place;
    if (same_places(home.whole, place)) {
      Value shifted{buffer, value.layout};
      shifted.layout.offset += place.offset;
      return shifted;
    }
    if (!home.whole.is_dense() || !value.layout.is_dense() || value.layout.numel() != place.numel())
      return {};
    const std::optional<Layout> layout = reshaped(place, value.layout.shape);
    return layout ? std::optional(Value{buffer, *layout}) : std::nullopt;
  }

  /// Whether every instruction that uses the buffer can take it with the strides of its new place.
  bool takes_strides(int buffer, const Home& home) const {
    const auto fits = [&](const Value& x) { return x.buffer != buffer || at_home(x, home).has_value(); };
    const Instruction& writer = graph_.code[usage_.writers(buffer).front()];
    const auto can_read = [&](size_t i) {
      const Instruction& reader = graph_.code[i];
      return (takes_any_strides_(reader) || reader.is(ops::concatenate)) &&
             std::ranges::all_of(reader.inputs, fits);
    };
    return home.place.layout.shape[-1] * size_of(home.whole.dtype) >= kAlignment &&
           takes_any_strides_(writer) && std::ranges::all_of(writer.outputs, fits) &&
           std::ranges::all_of(usage_.readers(buffer), can_read);
  }

  bool try_move(const Value& whole, const Value& place) {
    const int buffer = whole.buffer;
    const size_t bytes = whole.layout.numel() * size_of(whole.layout.dtype);
    const Home home{whole.layout, place};
    // Parts that shared a cache line would slow two threads down.
    if (!usage_.is_fixed(buffer) || homes_[buffer] || is_home_[buffer] || bytes < kAlignment ||
        bytes != graph_.buffers[buffer].bytes || bytes != whole.layout.extent_bytes() ||
        whole.layout.is_broadcast() || whole.layout.dtype != place.layout.dtype ||
        place.layout.offset_bytes() % kAlignment != 0 ||
        !(same_places(whole.layout, place.layout) || takes_strides(buffer, home))) {
      return false;
    }
    homes_[buffer] = home;
    is_home_[place.buffer] = true;
    return true;
  }

  const Graph& graph_;
  bool (*takes_any_strides_)(const Instruction&);
  Usage usage_;
  std::vector<std::optional<Home>> homes_;
  /// Whether something has moved into the buffer, which must then stay.
  std::vector<bool> is_home_;
};

}  // namespace

void concatenate_in_place(Graph& graph, bool (*takes_any_strides)(const Instruction&)) {
  // The largest come first, so that the result of one has its place before its own parts get theirs.
  std::vector<const Instruction*> joins;
  for (const Instruction& instruction : graph.code) {
    if (instruction.is(ops::concatenate)) joins.push_back(&instruction);
  }
  if (joins.empty()) return;
  std::ranges::stable_sort(joins, std::greater(),
                           [](const Instruction* x) { return x->outputs[0].layout.numel(); });
  PartPlacement placement(graph, takes_any_strides);
  for (const Instruction* joined : joins) placement.place(*joined);

  std::vector<Instruction> code;
  for (Instruction& instruction : graph.code) {
    if (instruction.is(ops::concatenate)) {
      const std::vector<Value> places =
          places_of_parts(instruction, placement.moved(instruction.outputs.front()));
      std::vector<Instruction> copies;
      for (size_t i = 0; i < places.size(); ++i) {
        const Value& part = instruction.inputs[i];
        if (!placement.is_at(part, places[i]))
          copies.push_back(
              {&kCopyOfPart, Formula::single(Fn::copy), {placement.moved(part)}, {places[i]}, true});
      }
      if (copies.size() < places.size()) {
        std::ranges::copy_if(copies, std::back_inserter(code),
                             [](const Instruction& copy) { return copy.outputs[0].layout.numel() > 0; });
        continue;
      }
    }
    for (Value& input : instruction.inputs) input = placement.moved(input);
    for (Value& output : instruction.outputs) {
      const int buffer = output.buffer;
      output = placement.moved(output);
      instruction.in_place |= output.buffer != buffer;
    }
    code.push_back(std::move(instruction));
  }
  graph.code = std::move(code);
}

}  // namespace tachy::detail
