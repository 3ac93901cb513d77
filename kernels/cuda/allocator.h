#pragma once

#include <cstddef>
#include <map>

namespace tachy::cuda {

/// Keeps released blocks for later requests of about their size, since cudaMalloc and cudaFree wait for the
/// device. All work is on one stream, so a block may be handed out again while its old user is still queued.
///
/// TACHY_CUDA_CACHE=off in the environment gives each request a block of its exact size, for a memory
/// checker.
class Allocator {
 public:
  Allocator();

  /// Null if there is not enough, even without the cache.
  void* allocate(size_t bytes);
  void release(void* data, size_t bytes) noexcept;
  /// Gives the driver back the unused blocks of at least that size. The libraries and graphs allocate there.
  void trim(size_t least_bytes);
  size_t available_bytes() const;

 private:
  size_t block_size(size_t bytes) const;

  bool caches_;
  std::multimap<size_t, void*> unused_;
  size_t unused_bytes_ = 0;
};

}  // namespace tachy::cuda
