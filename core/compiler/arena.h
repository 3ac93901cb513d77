#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {

/// The lanes of a block that both use.
inline constexpr unsigned kBothLanes = 3;

/// A block of memory that is live from instruction `first` to instruction `last`, inclusive.
struct Lifetime {
  size_t bytes;
  size_t first;
  size_t last;
  /// Bit mask of the lanes (threads) whose steps use the block.
  unsigned lanes = 1;
};

struct ArenaPlan {
  /// The aligned offset of each lifetime's block.
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Places the blocks so that those that live at the same time do not overlap. Lanes run concurrently, so a
/// block shares memory only with blocks of the same lanes.
ArenaPlan plan_arena(const std::vector<Lifetime>& lifetimes);

/// The memory for the temporaries of programs that never run at the same time: on each device one block, of
/// the largest size that any has asked for.
class Arena {
 public:
  /// Returns a block of at least `bytes`. Growing the block may move it.
  std::byte* reserve(size_t bytes, Device device);

 private:
  std::vector<std::shared_ptr<Storage>> blocks_;
};

}  // namespace tachy::detail
