// Takes the place of the toolkit's header, and gives a host compiler what nvcc would give a .cu file.
// Shared memory is dynamic only:  extern __shared__ __align__(16) unsigned char tachy_shared_memory[];
#pragma once

// Also defines __global__, __device__, __host__, __shared__ and __grid_constant__ as nothing, and
// __forceinline__ and __align__ as attributes.
#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace tachy::simulator::detail {

// Where the running thread is. One kernel runs at a time, whatever the number of host threads and devices.
struct Place {
  uint3 thread, block;
  dim3 block_size, grid_size;
};
extern Place place;
extern int64_t float_atomics;

enum class Exchange { none, index, down, butterfly };

void sync_block(const char* file, int line);
// Waits for the lanes in `mask` and returns the bits of the one that `kind`, `operand` and `width` select.
uint64_t sync_warp(Exchange kind, unsigned mask, uint64_t bits, unsigned operand, int width);

template <class T>
T shuffle(Exchange kind, unsigned mask, T value, unsigned operand, int width) {
  static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const auto bits = static_cast<Bits>(sync_warp(kind, mask, __builtin_bit_cast(Bits, value), operand, width));
  return __builtin_bit_cast(T, bits);
}

// A kernel with its arguments, all of which `launch` copies.
struct Launch {
  void (*run)(const void* closure);
  const void* closure;
  size_t closure_bytes, parameter_bytes;
  const void* const* pointers;  // One for each parameter: its value if it points to data, or null.
  size_t parameter_count;
};
cudaError_t launch(const cudaLaunchConfig_t* config, const Launch& kernel);

template <class T>
const void* data_pointer([[maybe_unused]] const T& parameter) {
  if constexpr (std::is_pointer_v<T> && std::is_convertible_v<T, const void*>) {
    return parameter;
  } else {
    return nullptr;
  }
}

template <class... P>
cudaError_t bind(const cudaLaunchConfig_t* config, void (*kernel)(P...), std::type_identity_t<P>... values) {
  static_assert(((std::is_trivially_copy_constructible_v<P> && !std::is_reference_v<P>)&&...),
                "a kernel's parameters are copied as bytes");
  const auto closure = [=] { kernel(values...); };
  using Closure = decltype(closure);
  static_assert(alignof(Closure) <= 64);
  size_t bytes = 0;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a parameter may be a pointer to a struct.
  ((bytes = (bytes + alignof(P) - 1) / alignof(P) * alignof(P) + sizeof(P)), ...);
  const void* const pointers[] = {data_pointer(values)..., nullptr};
  const auto run = [](const void* copy) { (*static_cast<Closure*>(copy))(); };
  return launch(config, {run, &closure, sizeof(closure), bytes, pointers, sizeof...(P)});
}

}  // namespace tachy::simulator::detail

template <class... P, class... A>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(P...), A&&... args) {
  return tachy::simulator::detail::bind<P...>(config, kernel, static_cast<A&&>(args)...);
}

template <class T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(pointer), bytes);
}
template <class T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned flags) {
  return cudaHostAlloc(reinterpret_cast<void**>(pointer), bytes, flags);
}
template <class T>
cudaError_t cudaHostGetDevicePointer(T** device, void* host, unsigned flags) {
  return cudaHostGetDevicePointer(reinterpret_cast<void**>(device), host, flags);
}

inline constexpr const uint3& threadIdx = tachy::simulator::detail::place.thread;
inline constexpr const uint3& blockIdx = tachy::simulator::detail::place.block;
inline constexpr const dim3& blockDim = tachy::simulator::detail::place.block_size;
inline constexpr const dim3& gridDim = tachy::simulator::detail::place.grid_size;
inline constexpr int warpSize = 32;

// Threads change only at barriers and shuffles, so a plain addition is atomic.
inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
  const unsigned long long old = *address;
  *address = old + value;
  return old;
}
inline float atomicAdd(float* address, float value) {
  ++tachy::simulator::detail::float_atomics;
  const float old = *address;
  *address = old + value;
  return old;
}
inline double atomicAdd(double* address, double value) {
  ++tachy::simulator::detail::float_atomics;
  const double old = *address;
  *address = old + value;
  return old;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#define __launch_bounds__(...)
// Empty, because the standard library writes __attribute__((__noinline__)).
#define __noinline__

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  tachy::simulator::detail::sync_block(file, line);
}
inline void __syncwarp(unsigned mask = 0xFFFFFFFF) {
  tachy::simulator::detail::sync_warp(tachy::simulator::detail::Exchange::none, mask, 0, 0, warpSize);
}
template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
  return shuffle(tachy::simulator::detail::Exchange::index, mask, value, lane, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  return shuffle(tachy::simulator::detail::Exchange::down, mask, value, delta, width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize) {
  return shuffle(tachy::simulator::detail::Exchange::butterfly, mask, value, lane_mask, width);
}
// NOLINTEND(bugprone-reserved-identifier)
