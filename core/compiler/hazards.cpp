#include <algorithm>

#include <tachy/core/compiler/hazards.h>

namespace tachy::detail {

void Hazards::add(const Instruction& instruction, size_t position) {
  add_ranges(reads_, instruction.inputs, position);
  add_ranges(writes_, instruction.outputs, position);
}

size_t Hazards::earliest_position(const Instruction& instruction) const {
  return std::max({free_from(writes_, instruction.inputs), free_from(writes_, instruction.outputs),
                   free_from(reads_, instruction.outputs)});
}

void Hazards::add_ranges(RangesByBuffer& all, const std::vector<Value>& values, size_t position) {
  constexpr size_t kMaxRanges = 16;
  for (const auto& [buffer, layout] : values) {
    std::vector<Range>& ranges = all[buffer];
    const size_t begin = layout.offset_bytes();
    const size_t end = begin + layout.extent_bytes();
    auto same =
        std::ranges::find_if(ranges, [&](const Range& x) { return x.begin == begin && x.end == end; });
    if (same == ranges.end()) same = ranges.insert(same, {begin, end, 0});
    same->free_from = std::max(same->free_from, position + 1);
    if (ranges.size() <= kMaxRanges) continue;
    ranges[1] = {std::min(ranges[0].begin, ranges[1].begin), std::max(ranges[0].end, ranges[1].end),
                 std::max(ranges[0].free_from, ranges[1].free_from)};
    ranges.erase(ranges.begin());
  }
}

size_t Hazards::free_from(const RangesByBuffer& all, const std::vector<Value>& values) {
  size_t position = 0;
  for (const auto& [buffer, layout] : values) {
    const size_t begin = layout.offset_bytes();
    const size_t end = begin + layout.extent_bytes();
    for (const Range& range : all[buffer]) {
      if (begin < range.end && range.begin < end) position = std::max(position, range.free_from);
    }
  }
  return position;
}

}  // namespace tachy::detail
