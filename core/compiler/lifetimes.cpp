#include <algorithm>
#include <array>
#include <deque>

#include <tachy/core/compiler/lifetimes.h>

namespace tachy::detail {
namespace {

/// For each instruction, the last position of one that may run before it has ended, or else its own.
std::vector<size_t> last_concurrent(const std::vector<Instruction>& code) {
  std::vector<size_t> last(code.size());
  // For each lane, the positions of the steps that the other has not waited for, and how many it has.
  std::array<std::deque<size_t>, 2> unseen;
  std::array<int, 2> seen{};
  std::array<size_t, 2> latest{};
  const auto see = [&](int lane, int count) {
    for (; seen[lane] < count && !unseen[lane].empty(); ++seen[lane], unseen[lane].pop_front())
      last[unseen[lane].front()] = std::max(unseen[lane].front(), latest[1 - lane]);
  };
  const auto end_stretch = [&] {
    for (const int lane : {0, 1}) see(lane, static_cast<int>(code.size()));
    seen = {};
  };
  for (size_t i = 0; i < code.size(); ++i) {
    const auto [lane, after] = code[i].lane;
    last[i] = i;
    if (lane == kAlone) {
      end_stretch();
      continue;
    }
    see(1 - lane, after);
    unseen[lane].push_back(latest[lane] = i);
  }
  end_stretch();
  return last;
}

}  // namespace

std::vector<Lifetime> lifetimes_of(const Graph& graph, std::span<const size_t> workspaces, size_t alignment) {
  const auto mask_of = [&](size_t i) {
    const int lane = graph.code[i].lane.index;
    return lane == kAlone ? kBothLanes : 1U << lane;
  };
  const Usage usage(graph);
  const std::vector<size_t> concurrent = last_concurrent(graph.code);
  std::vector<Lifetime> lifetimes(graph.buffers.size());
  for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
    if (graph.buffers[buffer].kind != Buffer::Kind::temporary || usage.writers(buffer).empty()) continue;
    Lifetime& lifetime =
        lifetimes[buffer] = {graph.buffers[buffer].bytes, usage.writers(buffer).front(), 0, 0};
    size_t last_in_any_lane = 0;
    for (const auto users : {usage.writers(buffer), usage.readers(buffer)}) {
      for (const size_t i : users) {
        lifetime.lanes |= mask_of(i);
        lifetime.last = std::max(lifetime.last, i);
        last_in_any_lane = std::max(last_in_any_lane, concurrent[i]);
      }
    }
    if (lifetime.lanes == kBothLanes) lifetime.last = last_in_any_lane;
  }
  for (size_t i = 0; i < workspaces.size(); ++i) lifetimes.push_back({workspaces[i], i, i, mask_of(i)});
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = aligned(lifetime.bytes, alignment);
  return lifetimes;
}

}  // namespace tachy::detail
