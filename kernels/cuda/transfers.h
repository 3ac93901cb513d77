#pragma once

#include <array>
#include <cstddef>

#include <tachy/kernels/cuda/status.h>

namespace tachy::cuda {

/// Copies between the host and a device through pinned memory.
class Transfers {
 public:
  explicit Transfers(cudaStream_t stream);

  /// `host` is free again when it returns. It waits only if the device is a whole ring of uploads behind.
  void upload(void* target, const void* host, size_t bytes);
  /// Waits for all that is queued.
  void download(void* host, const void* source, size_t bytes);

 private:
  using Pinned = Owned<std::byte*, cudaFreeHost>;

  struct Block {
    Pinned memory;
    /// Follows the last upload from it.
    Event drained;
  };

  cudaStream_t stream_;
  std::array<Block, 4> ring_;
  size_t current_ = 0;
  size_t used_ = 0;
  Pinned landing_;
};

}  // namespace tachy::cuda
