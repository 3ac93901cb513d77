#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include <tachy/kernels/cuda/kernel.h>

/// All shared memory is dynamic, so that the tests' simulator knows where it lies.
extern __shared__ __align__(16) unsigned char tachy_shared_memory[];

namespace tachy::cuda {

/// The default number of threads in a block.
inline constexpr int kThreads = 256;

template <class T>
__device__ T* shared_memory() {
  return reinterpret_cast<T*>(tachy_shared_memory);
}

__device__ inline int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

constexpr int64_t divided_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

struct Grid {
  /// One thread for each of `count` elements.
  static Grid over(int64_t count) { return {divided_up(count, kThreads)}; }

  int64_t x;
  int64_t y = 1;
  size_t shared_bytes = 0;
  int threads = kThreads;
};

/// Each kernel takes one struct, as a `__grid_constant__` so that indexing it makes no local copy.
template <class Parameters>
void launch(const Gpu& gpu, void (*kernel)(Parameters), const Grid& grid, const Parameters& parameters) {
  static_assert(sizeof(Parameters) <= 4096);
  if (grid.x == 0) return;
  if (grid.x > INT32_MAX) report("a launch", "the tensor is too large for one grid");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.x, grid.y);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = gpu.stream();
  TACHY_CHECKED(cudaLaunchKernelEx, &config, kernel, parameters);
}

}  // namespace tachy::cuda
