#pragma once

#include <tachy/kernels/cuda/device/launch.h>

// Vectorised loads and stores, and access to arrays of any dtype.
namespace tachy::cuda {

/// Adjacent elements that one vector instruction loads or stores.
template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes) Pack {
  __device__ T& operator[](int lane) { return lanes[lane]; }
  __device__ const T& operator[](int lane) const { return lanes[lane]; }

  T lanes[kLanes];
};

/// The elements in the widest access, of 16 bytes.
template <class T>
inline constexpr int kWidest = 16 / sizeof(T);

/// Loads `count` elements `stride` apart, in one access if they are dense and aligned. Other lanes are zero.
template <class T, int kLanes>
__device__ Pack<T, kLanes> load_lanes(const T* first, int64_t stride, int count) {
  using Whole = Pack<T, kLanes>;
  if (count == kLanes && stride == 1 && reinterpret_cast<uintptr_t>(first) % sizeof(Whole) == 0)
    return *reinterpret_cast<const Whole*>(first);
  Whole values{};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) values[lane] = first[lane * stride];
  }
  return values;
}

template <class T, int kLanes>
__device__ void store_lanes(T* first, int64_t stride, int count, const Pack<T, kLanes>& values) {
  using Whole = Pack<T, kLanes>;
  if (count == kLanes && stride == 1 && reinterpret_cast<uintptr_t>(first) % sizeof(Whole) == 0) {
    *reinterpret_cast<Whole*>(first) = values;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) first[lane * stride] = values[lane];
  }
}

/// Calls `function` with a value of the type that `dtype` is stored as. A whole grid takes the same branch,
/// so one kernel serves all types at next to no cost.
template <class Function>
__device__ auto as_stored(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float32: return function(float{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::float64: return function(double{});
    case DType::int64: return function(int64_t{});
    case DType::uint8: return function(uint8_t{});
    default: return function(bool{});
  }
}

/// Memory of a type that is known only at run time.
struct Array {
  template <class T>
  __device__ T get(int64_t index) const {
    return as_stored(
        dtype, [&](auto stored) { return convert<T>(static_cast<const decltype(stored)*>(data)[index]); });
  }
  template <class T>
  __device__ void set(int64_t index, T value) const {
    as_stored(dtype, [&](auto stored) {
      static_cast<decltype(stored)*>(data)[index] = convert<decltype(stored)>(value);
    });
  }

  void* data;
  DType dtype;
};

}  // namespace tachy::cuda
