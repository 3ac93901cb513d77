#pragma once

#include <atomic>

#include <tachy/core/detail/fail.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/thread_pool.h>

// What the kernels that read or write by index share.
namespace tachy::cpu {

/// Elements per task of the thread pool.
inline constexpr int64_t kIndexGrain = 1 << 14;

inline bool is_within(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

/// Throws for the first of `count` indices, `stride` apart, that is out of range.
inline void check_indices(const char* op, const int64_t* index, int64_t count, int64_t stride, int64_t size) {
  for (int64_t i = 0; i < count; ++i) {
    if (!is_within(index[i * stride], size))
      detail::refuse_index("{}: index {} is out of range for an axis of size {}", op, index[i * stride],
                           size);
  }
}

/// The part of `whole` at `count` positions along `axis`, `step` apart.
inline Layout part_of(Layout whole, int axis, int64_t count, int64_t step = 1) {
  whole.shape[axis] = count;
  whole.strides[axis] *= step;
  return whole;
}

/// An index with an entry for each element, as [outer, size, inner]. It is read in place if it is dense, or
/// dense but for being broadcast over all the outer or all the inner axes.
struct ElementIndex : AroundAxis {
  ElementIndex(const Layout& given, int axis) : AroundAxis(given.shape, axis), layout(given) {
    const std::optional<Layout> flat = reshaped(given, {outer, size, inner});
    inner_stride = flat && flat->strides[2] == 0 && inner > 1 ? 0 : 1;
    stride = inner_stride == 0 ? 1 : inner;
    outer_stride = outer == 1 || (flat && flat->strides[0] == 0) ? 0 : size * stride;
    if (flat && same_places(*flat, {given.dtype, flat->shape, {outer_stride, stride, inner_stride}})) return;
    layout = Layout::dense(given.shape, given.dtype);
    outer_stride = size * inner;
    stride = inner;
    inner_stride = 1;
  }

  /// Calls `task(begin, end)`, which returns false if it has met a bad index, and then throws for the first
  /// such.
  template <class Task>
  void run_checked(const char* op, const int64_t* index, int64_t limit, int64_t count, int64_t grain,
                   const Task& task) const {
    std::atomic<bool> has_failed = false;
    parallel_ranges(count, grain, [&](int64_t begin, int64_t end) {
      if (!task(begin, end)) has_failed = true;
    });
    if (has_failed)
      check_indices(op, index, outer_stride == 0 ? size * stride : outer * outer_stride, 1, limit);
  }

  /// The layout in which the kernel reads it.
  Layout layout;
  int64_t outer_stride;
  int64_t stride;
  int64_t inner_stride;
};

}  // namespace tachy::cpu
