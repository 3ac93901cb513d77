#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <string_view>

#include <tachy/core/error.h>

namespace tachy::cuda {

/// A call to CUDA, cuBLAS, cuDNN or NCCL has failed. The back end adds the op and the device to the message.
class Failure : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void report(std::string_view call, const char* cause);

/// Throws a Failure. If the driver or the GPU is too old, the message says what to update.
[[noreturn]] void report(std::string_view call, cudaError_t status);

inline void check(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess) report(call, status);
}

/// A CUDA version as text, such as "13.0" for 13000.
std::string cuda_version_name(int version);

/// CUDA does not survive a fork: in the child, a call may hang, as may a lock that another thread held. After
/// watch_for_forks(), is_forked_child() is true in any forked child.
void watch_for_forks();
bool is_forked_child();
/// Throws in a forked child.
void require_unforked();

/// Calls a function of the runtime, cuBLAS or cuDNN, and throws a Failure that names it.
#define TACHY_CHECKED(function, ...) check(function(__VA_ARGS__), #function)

/// Destroys a handle. The status is ignored, since at exit the runtime may already be unloaded.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto handle) const {
    if (!is_forked_child()) kDestroy(handle);
  }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Event make_event(unsigned flags);

}  // namespace tachy::cuda
