#pragma once

#include <cstddef>

// The memory of the CPU's tensors.
namespace tachy::cpu {

/// An aligned block, or null if there is no memory.
void* allocate_block(size_t bytes, bool zeroed);
/// A large block is kept for the next request of its size, since malloc() would give its pages back to the
/// system and fault them in again. A request that finds none first frees as many bytes, so the peak does not
/// grow.
void release_block(void* data, size_t bytes);

/// The bytes of the blocks that are kept.
size_t kept_bytes();

}  // namespace tachy::cpu
