#include <algorithm>
#include <map>
#include <numeric>

#include <tachy/core/compiler/arena.h>
#include <tachy/core/detail/backend.h>

namespace tachy::detail {
namespace {

/// A best-fit allocator of offsets.
class Gaps {
 public:
  size_t take(size_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      best = give(end_, bytes);
      end_ = best->first + bytes;
      best->second = bytes;
    }
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  /// Returns the gap that the block has become part of.
  std::map<size_t, size_t>::iterator give(size_t offset, size_t bytes) {
    if (auto after = gaps_.extract(offset + bytes)) bytes += after.mapped();
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return gap;
    const auto before = std::prev(gap);
    if (before->first + before->second != offset) return gap;
    before->second += bytes;
    gaps_.erase(gap);
    return before;
  }

  size_t end() const { return end_; }

 private:
  std::map<size_t, size_t> gaps_;  // offset to size
  size_t end_ = 0;
};

std::vector<size_t> ordered_by(const std::vector<Lifetime>& lifetimes, unsigned lanes,
                               size_t Lifetime::*field) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return lifetimes[i].bytes == 0 || lifetimes[i].lanes != lanes; });
  std::ranges::stable_sort(order, {}, [&](size_t i) { return lifetimes[i].*field; });
  return order;
}

}  // namespace

ArenaPlan plan_arena(const std::vector<Lifetime>& lifetimes) {
  constexpr unsigned kBothLanes = 3;
  ArenaPlan plan{std::vector<size_t>(lifetimes.size())};
  for (unsigned lanes = 1; lanes <= kBothLanes; ++lanes) {
    Gaps gaps;
    const std::vector<size_t> by_end = ordered_by(lifetimes, lanes, &Lifetime::last);
    auto ended = by_end.begin();
    for (const size_t i : ordered_by(lifetimes, lanes, &Lifetime::first)) {
      for (; lanes != kBothLanes && lifetimes[*ended].last < lifetimes[i].first; ++ended)
        gaps.give(plan.offsets[*ended] - plan.bytes, aligned(lifetimes[*ended].bytes));
      plan.offsets[i] = plan.bytes + gaps.take(aligned(lifetimes[i].bytes));
    }
    plan.bytes += gaps.end();
  }
  return plan;
}

std::byte* Arena::reserve(size_t bytes, Device device) {
  const auto block = std::ranges::find(blocks_, device, &Storage::device);
  if (block != blocks_.end()) {
    if ((*block)->bytes >= bytes) return (*block)->at(0);
    blocks_.erase(block);  // first, so that the two are never needed together
  }
  return blocks_.emplace_back(Storage::allocate(bytes, device))->at(0);
}

}  // namespace tachy::detail
