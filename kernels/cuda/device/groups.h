#pragma once

#include <bit>
#include <cstring>

#include <tachy/kernels/cuda/device/launch.h>

namespace tachy::cuda {

/// A block's threads in groups, each of which reduces one item. The order of a sum follows from the sizes
/// alone.
struct Groups {
  /// Groups for `items` that each have work for `members` threads. Reads are coalesced within an item, or
  /// across items if those are adjacent in memory.
  static Groups make(int64_t items, int64_t members, bool items_are_adjacent) {
    const auto power = [](int64_t count, int most) {
      return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
    };
    const int size = power(members, items_are_adjacent ? kThreads / power(items, 32) : kThreads);
    return {size, items_are_adjacent ? kThreads / size : 1};
  }

  /// How many blocks along y share each item: more than one if the items are few and long.
  int64_t splits(int64_t items, int64_t members) const {
    constexpr int64_t kEnoughBlocks = 1024;
    constexpr int64_t kMinIterations = 8;
    return std::max<int64_t>(std::min(kEnoughBlocks / blocks(items), members / (size * kMinIterations)), 1);
  }
  int64_t blocks(int64_t items) const { return divided_up(items, kThreads / size); }
  template <class Value>
  Grid grid(int64_t items, int64_t splits = 1) const {
    return {blocks(items), splits, kThreads * sizeof(Value)};
  }

  __device__ int64_t item() const {
    return int64_t{blockIdx.x} * (kThreads / size) + threadIdx.x / (size * stride) * stride +
           threadIdx.x % stride;
  }
  __device__ int member() const { return threadIdx.x / stride % size; }
  /// This thread's share of an item is every step()th piece from first().
  __device__ int64_t first() const { return int64_t{blockIdx.y} * size + member(); }
  __device__ int64_t step() const { return int64_t{gridDim.y} * size; }

  /// Gives each member the group's total. Every thread of the block must call it.
  template <class Value, class Combine>
  __device__ Value reduce(Value value, const Combine& combine) const {
    const int span = size * stride;
    for (int distance = stride; distance < span && distance < 32; distance *= 2)
      value = combine(value, shuffled(value, distance));
    const int apart = stride > 32 ? stride : 32;
    if (span <= apart) return value;
    auto* all = shared_memory<Value>();
    all[threadIdx.x] = value;
    __syncthreads();
    all += threadIdx.x / span * span + threadIdx.x % apart;
    value = all[0];
    for (int other = apart; other < span; other += apart) value = combine(value, all[other]);
    __syncthreads();  // before the next reduction overwrites them
    return value;
  }

  /// The threads in a group, and the distance in threadIdx from one of them to the next.
  int size;
  int stride;

 private:
  template <class Value>
  __device__ static Value shuffled(Value value, int distance) {
    uint32_t words[sizeof(Value) / 4];
    memcpy(words, &value, sizeof words);
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(0xFFFFFFFF, word, distance);
    memcpy(&value, words, sizeof words);
    return value;
  }
};

}  // namespace tachy::cuda
