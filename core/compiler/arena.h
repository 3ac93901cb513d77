#pragma once

#include <cstddef>
#include <vector>

namespace tachy::detail {

/// Memory that is needed from one instruction to another, both included.
struct Lifetime {
  size_t bytes;
  size_t first;
  size_t last;
};

struct ArenaPlan {
  /// Aligned; one per lifetime.
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Places the blocks so that those that live at the same time do not overlap.
ArenaPlan plan_arena(const std::vector<Lifetime>& lifetimes);

}  // namespace tachy::detail
