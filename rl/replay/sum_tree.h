#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tachy::rl::detail {

/// Positive numbers under a binary tree of their sums, which grows with them. A sum is always computed anew
/// from its two parts, so the tree depends only on the numbers, and not on the order in which they were set.
/// A batch goes through it level by level, so that its cache misses overlap.
class SumTree {
 public:
  int64_t size() const { return size_; }
  double total() const { return levels_.back()[0] + levels_.back()[1]; }
  double operator[](int64_t position) const { return levels_[0][position]; }

  /// Of a position that is given twice, the later value stays. The tree grows to hold every position.
  void set(std::span<const int64_t> positions, std::span<const float> values);
  /// For each of `targets`, from 0 to total(), the first position at which the running sum exceeds it, or
  /// else the last. It overwrites the targets.
  void find(std::span<double> targets, std::span<int64_t> positions) const;

 private:
  void grow(int64_t size);

  /// From the numbers up to the last two sums. Each is padded with 0 to an even length.
  std::vector<std::vector<double>> levels_ = {std::vector<double>(2)};
  int64_t size_ = 0;
};

}  // namespace tachy::rl::detail
