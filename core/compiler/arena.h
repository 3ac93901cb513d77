#pragma once

#include <cstddef>
#include <vector>

namespace tachy::detail {

/// Memory that is needed from one instruction to another, both included.
struct Lifetime {
  size_t bytes;
  size_t first;
  size_t last;
  /// Of the steps that use it: bit 0 for the first lane, and bit 1 for the second.
  unsigned lanes = 1;
};

struct ArenaPlan {
  /// Aligned; one per lifetime.
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Places the blocks so that those that live at the same time do not overlap. Lanes do not keep in step, so a
/// block shares memory only with others of its one lane.
ArenaPlan plan_arena(const std::vector<Lifetime>& lifetimes);

}  // namespace tachy::detail
