#include <algorithm>

#include <tachy/rl/replay/sum_tree.h>

namespace tachy::rl::detail {

void SumTree::grow(int64_t size) {
  size_ = size;
  for (size_t level = 0;; ++level) {
    if (level == levels_.size()) levels_.push_back({levels_.back()[0] + levels_.back()[1]});
    size = (size + 1) / 2;
    levels_[level].resize(2 * size);
    if (size == 1) return;
  }
}

void SumTree::set(std::span<const int64_t> positions, std::span<const float> values) {
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] >= size_) grow(positions[i] + 1);
    levels_[0][positions[i]] = values[i];
  }
  for (size_t level = 1; level < levels_.size(); ++level) {
    const double* parts = levels_[level - 1].data();
    double* sums = levels_[level].data();
    const auto add_up = [=](size_t node) { sums[node] = parts[2 * node] + parts[2 * node + 1]; };
    if (const size_t nodes = levels_[level - 1].size() / 2; nodes <= positions.size()) {
      for (size_t node = 0; node < nodes; ++node) add_up(node);
    } else {
      for (const int64_t position : positions) add_up(position >> level);
    }
  }
}

void SumTree::find(std::span<double> targets, std::span<int64_t> positions) const {
  std::ranges::fill(positions, 0);
  for (size_t level = levels_.size(); level-- > 0;) {
    const double* sums = levels_[level].data();
    for (size_t i = 0; i < positions.size(); ++i) {
      const double* pair = sums + 2 * positions[i];
      // Rounding may leave a target at the end of its part, and it must not go on into the padding.
      const int goes_right = static_cast<int>(targets[i] >= pair[0]) & static_cast<int>(pair[1] > 0);
      targets[i] -= goes_right * pair[0];
      positions[i] = 2 * positions[i] + goes_right;
    }
  }
}

}  // namespace tachy::rl::detail
