#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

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

/// The memory for the temporaries of programs that never run at the same time: on each device one block, of
/// the largest size that any has asked for.
class Arena {
 public:
  /// The start of at least that many bytes. The block may move when it has to grow.
  std::byte* reserve(size_t bytes, Device device);

 private:
  std::vector<std::shared_ptr<Storage>> blocks_;
};

}  // namespace tachy::detail
