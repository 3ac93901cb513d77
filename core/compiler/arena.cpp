#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include <tachy/core/compiler/arena.h>
#include <tachy/core/detail/parallel.h>

namespace tachy::detail {
namespace {

/// A best-fit allocator of offsets.
class Gaps {
 public:
  size_t take(size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    size_t offset = end_;
    if (best != by_size_.end()) {
      offset = best->second;
    } else if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_) {
      offset = by_offset_.rbegin()->first;  // the last gap grows
    }
    if (const size_t size = remove(offset); size > bytes) insert(offset + bytes, size - bytes);
    end_ = std::max(end_, offset + bytes);
    return offset;
  }

  /// Frees a block, and merges it with the gaps on both sides.
  void give(size_t offset, size_t bytes) {
    const size_t end = offset + bytes + remove(offset + bytes);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) offset -= remove(before->first);
    }
    insert(offset, end - offset);
  }

  size_t end() const { return end_; }

 private:
  void insert(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  /// Removes the gap that starts at `offset` and returns its size, or 0 if there is none.
  size_t remove(size_t offset) {
    const auto gap = by_offset_.extract(offset);
    if (!gap) return 0;
    by_size_.erase({gap.mapped(), offset});
    return gap.mapped();
  }

  /// The same gaps twice: offset to size, and (size, offset).
  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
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

/// The system clears a huge page at its first touch. The threads of a kernel would wait for the same page, or
/// each clear one for it, so here they take different pages.
void touch_huge_pages(std::byte* start, size_t bytes) {
  constexpr int64_t kHugePageBytes = 2 << 20;
  if (const auto pages = static_cast<int64_t>(bytes) / kHugePageBytes; pages > 1)
    run_on_workers(pages, [=](int64_t page) { start[page * kHugePageBytes] = {}; });
}

}  // namespace

ArenaPlan plan_arena(const std::vector<Lifetime>& lifetimes) {
  ArenaPlan plan{std::vector<size_t>(lifetimes.size())};
  for (unsigned lanes = 1; lanes <= kBothLanes; ++lanes) {
    Gaps gaps;
    const std::vector<size_t> by_end = ordered_by(lifetimes, lanes, &Lifetime::last);
    auto ended = by_end.begin();
    for (const size_t i : ordered_by(lifetimes, lanes, &Lifetime::first)) {
      for (; lifetimes[*ended].last < lifetimes[i].first; ++ended)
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
    blocks_.erase(block);  // freed before the larger block is allocated, to keep the peak low
  }
  std::byte* const start = blocks_.emplace_back(Storage::allocate(bytes, device))->at(0);
  if (!is_gpu(device)) touch_huge_pages(start, bytes);
  return start;
}

}  // namespace tachy::detail
