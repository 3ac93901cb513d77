// All-reduce by NCCL, which is loaded on first use.

#include <dlfcn.h>

#include <chrono>
#include <mutex>
#include <thread>

#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/nvidia_libraries.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/kernels/cuda/kernel.h>

#if __has_include(<nccl.h>)
#include <nccl.h>

namespace tachy::cuda {
namespace {

void* find(const char* function) {
  if (void* found = dlsym(RTLD_DEFAULT, function)) return found;
  detail::prefer_pip_library("libnccl.so.2");
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  void* found = library == nullptr ? nullptr : dlsym(library, function);
  if (found == nullptr) detail::refuse("ranks on GPUs need NCCL, which does not load: {}", dlerror());
  return found;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define TACHY_FOUND(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(find(#function))
// NOLINTEND(bugprone-macro-parentheses)

struct Nccl {
  void check(ncclResult_t status, std::string_view call) const {
    if (status != ncclSuccess) report(call, ncclGetErrorString(status));
  }

  TACHY_FOUND(ncclGetErrorString);
  TACHY_FOUND(ncclGetUniqueId);
  TACHY_FOUND(ncclCommInitRank);
  TACHY_FOUND(ncclCommGetAsyncError);
  TACHY_FOUND(ncclCommAbort);
  TACHY_FOUND(ncclAllReduce);
};

/// Loads NCCL. If one rank cannot, all ranks throw.
Nccl load_on_all_ranks() {
  std::string problem;
  try {
    [[maybe_unused]] const Nccl loaded;
  } catch (const Error& error) {
    problem = error.what();
  }
  for (const std::string& each : detail::all_gather_texts(problem)) {
    if (!each.empty()) detail::refuse("{}", each);
  }
  return {};
}

/// NCCL's communicator, which lives as long as the process. Its constructor waits for all ranks.
class Communicator : Nccl {
 public:
  explicit Communicator(Gpu& gpu) : Nccl(load_on_all_ranks()), device_(gpu.device()) {
    const std::vector<std::string> uuids = detail::all_gather_texts(detail::gpu_info(device_).uuid);
    for (auto uuid = uuids.begin(); uuid != uuids.end(); ++uuid) {
      if (const auto first = std::find(uuids.begin(), uuid, *uuid); first != uuid)
        detail::refuse("ranks {} and {} have the same GPU, and each rank needs a GPU of its own",
                       first - uuids.begin(), uuid - uuids.begin());
    }
    ncclUniqueId id{};
    detail::on_rank_zero([&] { TACHY_CHECKED(ncclGetUniqueId, &id); });
    detail::transport()->broadcast(&id, sizeof id);
    TACHY_CHECKED(ncclCommInitRank, &handle_, rank_count(), id, this_rank());
    std::thread([this] { watch(); }).detach();
    gpu.set_health_check([this] { check(poll(), "NCCL"); });
  }

  Device device() const { return device_; }

  void sum(const void* in, void* out, const Layout& x, cudaStream_t stream) const {
    const ncclDataType_t type = x.dtype == DType::float32   ? ncclFloat32
                                : x.dtype == DType::float64 ? ncclFloat64
                                                            : ncclInt64;
    TACHY_CHECKED(ncclAllReduce, in, out, x.numel(), type, ncclSum, handle_, stream);
  }

 private:
  /// The first asynchronous error. After it, only watch() touches the handle.
  ncclResult_t poll() {
    const std::lock_guard lock(mutex_);
    if (error_ != ncclSuccess) return error_;
    if (const ncclResult_t status = ncclCommGetAsyncError(handle_, &error_); status != ncclSuccess)
      error_ = status;
    return error_;
  }

  /// A watchdog. After a network error an all-reduce never ends, nor does any CUDA call that waits for it.
  /// Only an abort from another thread frees them.
  void watch() {
    while (poll() == ncclSuccess) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ncclCommAbort(handle_);
  }

  Device device_;
  ncclComm_t handle_ = nullptr;
  std::mutex mutex_;
  ncclResult_t error_ = ncclSuccess;
};

}  // namespace

KernelPtr bind_sum_over_ranks(Gpu& gpu, const OpCall& call) {
  static const auto* const communicator = new Communicator(gpu);
  if (gpu.device() != communicator->device())
    detail::refuse("a rank has one GPU, but this one uses {} and {}", to_string(communicator->device()),
                   to_string(gpu.device()));
  return staged(gpu, call, dense_operands_of(call),
                make_kernel([&gpu, x = call.outputs.front()](void* const* operands, std::byte*) {
                  communicator->sum(operands[0], operands[1], x, gpu.stream());
                }));
}

}  // namespace tachy::cuda

#else

tachy::cuda::KernelPtr tachy::cuda::bind_sum_over_ranks(Gpu& /*gpu*/, const OpCall& /*call*/) {
  detail::refuse("ranks on GPUs need NCCL, and tachy was built without nccl.h; install it and build again");
}

#endif
