#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include <tachy/core/error.h>

namespace tachy::cuda {

/// A call of NVIDIA's has failed. The back end adds the op and the device to the message.
class Failure : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void report(std::string_view call, const char* cause);

inline void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call of a library's would report it again
  report(call, cudaGetErrorString(status));
}

/// Calls a function of the runtime, cuBLAS or cuDNN, and throws a Failure that names it.
#define TACHY_CHECKED(function, ...) check(function(__VA_ARGS__), #function)

/// Destroys a handle. Its status is of no use: at exit the runtime may have gone first.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Event make_event(unsigned flags);

}  // namespace tachy::cuda
