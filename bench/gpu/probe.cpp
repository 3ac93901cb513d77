// Tests the calls of cuDNN and NCCL that neither the back end's run-time tests nor `tachy check` cover on one
// GPU. Usage: tachy_gpu_probe batch-norm|nccl. A CUDA error can break every later call, so a process runs
// only one probe.

#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/core.h>
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorName(status));
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char reason[100] = {};
  cudnnGetLastErrorString(reason, sizeof(reason) - 1);
  throw std::runtime_error(fmt::format("{} {}", cudnnGetErrorString(status), reason));
}

/// Zeroed device memory. Like all handles here, it is released when the process exits.
void* allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes + 1));
  check(cudaMemset(memory, 0, bytes));
  return memory;
}

/// Prints a row of a Markdown table: "ok", or the error that `action` throws.
void print_result(const std::string& name, const std::function<void()>& action) {
  std::string result = "ok";
  try {
    action();
    check(cudaDeviceSynchronize());
  } catch (const std::exception& error) {
    result = error.what();
    cudaGetLastError();
  }
  fmt::print("| {} | {} |\n", name, result);
  std::fflush(stdout);
}

/// Both passes of a training batch norm on NHWC zeros, called as the back end calls them.
void run_batch_norm(cudnnHandle_t handle, cudnnDataType_t type, bool fuses_relu) {
  constexpr auto kMode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;
  constexpr int kBatch = 6, kChannels = 32, kSide = 4;
  const auto ops = fuses_relu ? CUDNN_BATCHNORM_OPS_BN_ACTIVATION : CUDNN_BATCHNORM_OPS_BN;
  cudnnTensorDescriptor_t images = nullptr, vectors = nullptr;
  cudnnActivationDescriptor_t relu = nullptr;
  check(cudnnCreateTensorDescriptor(&images));
  check(cudnnCreateTensorDescriptor(&vectors));
  check(cudnnSetTensor4dDescriptor(images, CUDNN_TENSOR_NHWC, type, kBatch, kChannels, kSide, kSide));
  check(cudnnDeriveBNTensorDescriptor(vectors, images, kMode));
  if (fuses_relu) {
    check(cudnnCreateActivationDescriptor(&relu));
    check(cudnnSetActivationDescriptor(relu, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0));
  }
  size_t forward_bytes = 0, backward_bytes = 0, reserve_bytes = 0;
  check(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(handle, kMode, ops, images, nullptr, images,
                                                                 vectors, relu, &forward_bytes));
  check(cudnnGetBatchNormalizationBackwardExWorkspaceSize(handle, kMode, ops, images, images, images, nullptr,
                                                          images, vectors, relu, &backward_bytes));
  check(
      cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, kMode, ops, relu, images, &reserve_bytes));

  const auto operand = [] { return allocate(sizeof(float) * kBatch * kChannels * kSide * kSide); };
  void *x = operand(), *y = operand(), *weight = operand(), *bias = operand(), *mean = operand(),
       *inverse = operand();
  void* reserve = allocate(reserve_bytes);
  const float one = 1, zero = 0;
  check(cudnnBatchNormalizationForwardTrainingEx(handle, kMode, ops, &one, &zero, images, x, nullptr, nullptr,
                                                 images, y, vectors, weight, bias, 1, nullptr, nullptr, 1e-5,
                                                 mean, inverse, relu, allocate(forward_bytes), forward_bytes,
                                                 reserve, reserve_bytes));
  check(cudnnBatchNormalizationBackwardEx(handle, kMode, ops, &one, &zero, &one, &zero, images, x, images, y,
                                          images, operand(), nullptr, nullptr, images, operand(), vectors,
                                          weight, bias, operand(), operand(), 1e-5, mean, inverse, relu,
                                          allocate(backward_bytes), backward_bytes, reserve, reserve_bytes));
}

/// The back end falls back silently if cuDNN refuses a batch norm, and this shows cuDNN's reason. float16
/// is the documented type, and tells an unsupported type from a wrong call.
void probe_batch_norm() {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle));
  const std::map<std::string, cudnnDataType_t> types{
      {"float32", CUDNN_DATA_FLOAT}, {"bfloat16", CUDNN_DATA_BFLOAT16}, {"float16", CUDNN_DATA_HALF}};
  for (const auto& type : types) {
    for (const bool fuses_relu : {false, true}) {
      print_result(fmt::format("cuDNN's batch norm{} in NHWC {}", fuses_relu ? " and ReLU" : "", type.first),
                   [&] { run_batch_norm(handle, type.second, fuses_relu); });
    }
  }
}

/// The back end calls NCCL only with several GPUs. This runs an all-reduce on one, eagerly and in a graph.
void probe_nccl() {
#if __has_include(<nccl.h>)
#define TACHY_NCCL(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))
  // One rank needs no network, and looking for one takes time.
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  if (library == nullptr) return fmt::print("| NCCL | missing: {} |\n", dlerror());
  const auto require = [&](ncclResult_t status) {
    if (status != ncclSuccess) throw std::runtime_error(TACHY_NCCL(ncclGetErrorString)(status));
  };
  ncclUniqueId id{};
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  require(TACHY_NCCL(ncclGetUniqueId)(&id));
  require(TACHY_NCCL(ncclCommInitRank)(&communicator, 1, id, 0));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::vector<float> values(100'003), sums(values.size());
  std::iota(values.begin(), values.end(), 1.0F);
  const size_t bytes = values.size() * sizeof(float);
  for (const bool captures : {false, true}) {
    print_result(captures ? "an all-reduce on one rank, in a CUDA graph" : "an all-reduce on one rank", [&] {
      void *input = allocate(bytes), *output = allocate(bytes);
      check(cudaMemcpy(input, values.data(), bytes, cudaMemcpyHostToDevice));
      check(cudaDeviceSynchronize());
      if (captures) check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
      require(
          TACHY_NCCL(ncclAllReduce)(input, output, values.size(), ncclFloat, ncclSum, communicator, stream));
      if (captures) {
        cudaGraph_t graph = nullptr;
        cudaGraphExec_t executable = nullptr;
        check(cudaStreamEndCapture(stream, &graph));
        check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
        check(cudaGraphLaunch(executable, stream));
      }
      check(cudaStreamSynchronize(stream));
      check(cudaMemcpy(sums.data(), output, bytes, cudaMemcpyDeviceToHost));
      if (sums != values) throw std::runtime_error("WRONG");
    });
  }
#else
  fmt::print("| NCCL | missing: this program was built without nccl.h |\n");
#endif
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> probes{{"batch-norm", probe_batch_norm}, {"nccl", probe_nccl}};
  if (argc != 2 || !probes.contains(argv[1])) {
    fmt::print(stderr, "usage: tachy_gpu_probe batch-norm|nccl\n");
    return 2;
  }
  try {
    check(cudaSetDevice(0));
    fmt::print("| call | result |\n| --- | --- |\n");
    probes.at(argv[1])();
  } catch (const std::exception& error) {
    fmt::print(stderr, "tachy_gpu_probe: {}: {}\n", argv[1], error.what());
    return 1;
  }
}
