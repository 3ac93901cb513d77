#pragma once

#include <cstddef>
#include <map>

namespace tachy::cuda {

/// A caching allocator, since cudaMalloc and cudaFree synchronise the device. All work is on one stream, so a
/// released block can be reused while kernels that read it are still queued.
///
/// TACHY_CUDA_CACHE=off in the environment gives each request a block of its exact size, for a memory
/// checker.
class Allocator {
 public:
  Allocator();

  /// Null if the GPU is out of memory, even after the cache is emptied.
  void* allocate(size_t bytes);
  void release(void* data, size_t bytes) noexcept;
  /// Frees the cached blocks of at least `least_bytes`, so that libraries and CUDA graphs can use the memory.
  void trim(size_t least_bytes);
  size_t available_bytes() const;

 private:
  size_t block_size(size_t bytes) const;

  bool caches_;
  std::multimap<size_t, void*> unused_;
};

}  // namespace tachy::cuda
