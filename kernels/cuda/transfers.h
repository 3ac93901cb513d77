#pragma once

#include <array>
#include <cstddef>

#include <tachy/kernels/cuda/status.h>

namespace tachy::cuda {

/// Copies between the host and a device through pinned memory.
class Transfers {
 public:
  explicit Transfers(cudaStream_t stream);

  /// `host` may be reused on return. It waits only if the ring of pinned blocks is full.
  void upload(void* target, const void* host, size_t bytes);
  /// Waits for all queued work.
  void download(void* host, const void* source, size_t bytes);

 private:
  using Pinned = Owned<std::byte*, cudaFreeHost>;

  struct Block {
    Pinned memory;
    /// Recorded after the last upload from this block.
    Event drained;
  };

  cudaStream_t stream_;
  std::array<Block, 4> ring_;
  size_t current_ = 0;
  size_t used_ = 0;
  Pinned download_block_;
};

}  // namespace tachy::cuda
