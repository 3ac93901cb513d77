#include <algorithm>
#include <bit>
#include <cstdlib>

#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/names.h>
#include <tachy/kernels/cuda/allocator.h>
#include <tachy/kernels/cuda/status.h>

namespace tachy::cuda {
namespace {

void* try_malloc(size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "cudaMalloc");
  return data;
}

}  // namespace

Allocator::Allocator() {
  const char* mode = std::getenv("TACHY_CUDA_CACHE");
  caches_ = mode == nullptr || *mode == 0 ||
            detail::index_of_name("TACHY_CUDA_CACHE mode", mode, {"on", "off"}) == 0;
}

// Rounds up to one of eight size classes per power of two, and by at most 2 MiB.
size_t Allocator::block_size(size_t bytes) const {
  bytes = std::max<size_t>(bytes, 1);
  return caches_ ? detail::aligned(bytes, std::clamp<size_t>(std::bit_floor(bytes) / 8, 512, 2 << 20))
                 : bytes;
}

void* Allocator::allocate(size_t bytes) {
  const size_t size = block_size(bytes);
  if (const auto found = unused_.extract(size)) return found.mapped();
  if (void* data = try_malloc(size)) return data;
  trim(0);
  return try_malloc(size);
}

void Allocator::trim(size_t least_bytes) {
  while (!unused_.empty() && unused_.rbegin()->first >= least_bytes)
    TACHY_CHECKED(cudaFree, unused_.extract(std::prev(unused_.end())).mapped());
}

void Allocator::release(void* data, size_t bytes) noexcept {
  if (!caches_) {
    cudaFree(data);  // only a sticky earlier error can fail this, and the next wait reports that
    return;
  }
  unused_.emplace(block_size(bytes), data);
}

size_t Allocator::available_bytes() const {
  size_t free = 0;
  size_t total = 0;
  TACHY_CHECKED(cudaMemGetInfo, &free, &total);
  for (const auto& [size, data] : unused_) free += size;
  return free;
}

}  // namespace tachy::cuda
