// Sums over ranks by NCCL, which is loaded only then.

#include <dlfcn.h>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/kernels/cuda/kernel.h>

#if __has_include(<nccl.h>)
#include <nccl.h>

namespace tachy::cuda {
namespace {

void* find(const char* function) {
  if (void* found = dlsym(RTLD_DEFAULT, function)) return found;
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  void* found = library == nullptr ? nullptr : dlsym(library, function);
  if (found == nullptr) detail::refuse("ranks on GPUs need NCCL, which does not load: {}", dlerror());
  return found;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define TACHY_FOUND(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(find(#function))
// NOLINTEND(bugprone-macro-parentheses)

/// It lives as long as the process. Making it waits for all ranks.
class Communicator {
 public:
  explicit Communicator(Device device) : device_(device) {
    ncclUniqueId id{};
    detail::on_first_rank([&] { TACHY_CHECKED(ncclGetUniqueId, &id); });
    detail::transport()->broadcast(&id, sizeof id);
    TACHY_CHECKED(ncclCommInitRank, &handle_, rank_count(), id, this_rank());
  }

  Device device() const { return device_; }

  void sum(const void* in, void* out, const Layout& x, cudaStream_t stream) const {
    const ncclDataType_t type = x.dtype == DType::float32   ? ncclFloat32
                                : x.dtype == DType::float64 ? ncclFloat64
                                                            : ncclInt64;
    TACHY_CHECKED(ncclAllReduce, in, out, x.numel(), type, ncclSum, handle_, stream);
  }

 private:
  void check(ncclResult_t status, std::string_view call) const {
    if (status != ncclSuccess) report(call, ncclGetErrorString(status));
  }

  TACHY_FOUND(ncclGetErrorString);
  TACHY_FOUND(ncclGetUniqueId);
  TACHY_FOUND(ncclCommInitRank);
  TACHY_FOUND(ncclAllReduce);
  Device device_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace

KernelPtr bind_sum_over_ranks(Gpu& gpu, const OpCall& call) {
  static const auto* const communicator = new Communicator(gpu.device());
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
