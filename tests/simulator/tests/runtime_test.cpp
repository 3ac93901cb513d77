#include <thread>

#include "gpu.h"

extern __shared__ __align__(16) unsigned char tachy_shared_memory[];

using namespace tachy::simulator;

namespace {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

template <class... P, class... A>
cudaError_t launch(const Gpu& gpu, dim3 grid, dim3 block, size_t shared, void (*kernel)(P...), A... args) {
  const cudaLaunchConfig_t config{grid, block, shared, gpu.stream, nullptr, 0};
  return cudaLaunchKernelEx(&config, kernel, args...);
}

__global__ void add(float* out, float value) { atomicAdd(out, value); }

__global__ void __launch_bounds__(64) broadcast(float* out, bool with_barrier) {
  auto* shared = reinterpret_cast<float*>(tachy_shared_memory);
  if (threadIdx.x == 0) *shared = 7;
  if (with_barrier) __syncthreads();
  out[threadIdx.x] = *shared;
}

__global__ void sum_indices(float* out) {
  auto* shared = reinterpret_cast<double*>(tachy_shared_memory);
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  double sum = thread;
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  if (thread % 32 == 5) shared[thread / 32] = sum;
  __syncthreads();
  if (thread == 9) out[blockIdx.y * gridDim.x + blockIdx.x] = shared[0] + shared[1] + shared[2] + blockIdx.y;
}

__global__ void shuffle_groups(float* out) {
  if (threadIdx.x < 8) {
    out[threadIdx.x] = __shfl_down_sync(0xFF, threadIdx.x, 1, 4) + 10 * __shfl_sync(0xFF, threadIdx.x, 2, 4);
  }
  if (threadIdx.x % 2 == 0) __syncwarp();
}

enum class Mistake { exited_lane, absent_lane, two_barriers, own_lane };

__global__ void misbehave(Mistake mistake) {
  const bool odd_one = threadIdx.x == 3;
  if (mistake == Mistake::own_lane) __shfl_sync(1, 0, 0);
  if (odd_one && mistake != Mistake::exited_lane) __syncthreads();
  if (odd_one) return;
  if (mistake == Mistake::two_barriers) __syncthreads();
  __shfl_xor_sync(kAllLanes, 1.0F, 1);
}

struct Bulky {
  char bytes[4090];
};
__global__ void take_bulky(const __grid_constant__ Bulky, float*) {}

}  // namespace

TEST_CASE_FIXTURE(Gpu, "a missing barrier shows in one of the two orders") {
  float* out = make(64);
  for (const bool reverse : {false, true}) {
    settings().reverse_threads = reverse;
    REQUIRE(launch(*this, 1, 64, 4, broadcast, out, true) == cudaSuccess);
    CHECK(download(out, 64) == Floats(64, 7));
    REQUIRE(launch(*this, 1, 64, 4, broadcast, out, false) == cudaSuccess);
    CHECK(std::isnan(download(out, 64)[1]) == reverse);
  }
}

TEST_CASE_FIXTURE(Gpu, "shuffles and barriers work in both orders") {
  for (const bool reverse : {false, true}) {
    settings().reverse_threads = reverse;
    float* out = make(8);
    REQUIRE(launch(*this, {2, 2}, {48, 2}, 24, sum_indices, out) == cudaSuccess);
    CHECK(download(out, 4) == Floats{4560, 4560, 4561, 4561});
    REQUIRE(launch(*this, 1, 20, 0, shuffle_groups, out) == cudaSuccess);
    CHECK(download(out, 8) == Floats{21, 22, 23, 23, 65, 66, 67, 67});
  }
}

TEST_CASE_FIXTURE(Gpu, "a kernel that would hang leaves a sticky error") {
  const auto fails = [&](Mistake mistake, const char* words) {
    CHECK(launch(*this, 2, 64, 0, misbehave, mistake) == cudaSuccess);
    CHECK(cudaStreamSynchronize(stream) == cudaErrorLaunchFailure);
    CHECK(refused_for(words));
    CHECK(cudaGetLastError() == cudaErrorLaunchFailure);
    CHECK(cudaGetLastError() == cudaErrorLaunchFailure);
    clear_faults();
  };
  for (const bool reverse : {false, true}) {
    settings().reverse_threads = reverse;
    fails(Mistake::exited_lane, "has exited");
    fails(Mistake::absent_lane, "does not take part");
    fails(Mistake::two_barriers, "another barrier");
    fails(Mistake::own_lane, "the calling lane");
  }
}

TEST_CASE_FIXTURE(Gpu, "illegal launches are refused") {
  float *out = make(1), on_host = 0;
  CHECK(launch(*this, 0, 1, 0, add, out, 1) == cudaErrorInvalidConfiguration);
  CHECK(launch(*this, {1, 65536}, 1, 0, add, out, 1) == cudaErrorInvalidConfiguration);
  CHECK(launch(*this, 1, {33, 32}, 0, add, out, 1) == cudaErrorInvalidConfiguration);
  CHECK(launch(*this, 1, 1, 49153, add, out, 1) == cudaErrorInvalidValue);
  CHECK(launch(*this, 1, 1, 0, take_bulky, Bulky{}, out) == cudaErrorInvalidValue);
  CHECK(launch(*this, 1, 1, 0, add, &on_host, 1) == cudaErrorInvalidValue);
  REQUIRE(cudaSetDevice(1) == cudaSuccess);
  CHECK(launch(*this, 1, 1, 0, add, out, 1) == cudaErrorInvalidResourceHandle);
  CHECK(cudaGetLastError() == cudaErrorInvalidResourceHandle);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_FIXTURE(Gpu, "memory is checked, limited and full of NaN") {
  float *out = make(2), host[3] = {};
  CHECK(reinterpret_cast<uintptr_t>(out) % 256 == 0);
  CHECK(std::isnan(download(out, 2)[1]));
  CHECK(cudaMemcpyAsync(out, host, 12, cudaMemcpyHostToDevice, stream) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyAsync(out, host, 8, cudaMemcpyDeviceToHost, stream) == cudaErrorInvalidValue);
  CHECK(cudaMemsetAsync(host, 0, 4, stream) == cudaErrorInvalidValue);
  CHECK(cudaFree(out + 1) == cudaErrorInvalidValue);
  fail_next("cudaMalloc");
  CHECK(cudaMalloc(&out, 4) == cudaErrorMemoryAllocation);
  settings().memory_bytes = 100;
  CHECK(cudaMalloc(&out, 93) == cudaErrorMemoryAllocation);
  make(23);
}

TEST_CASE_FIXTURE(Gpu, "work runs only as far as something waits for it") {
  float *pinned = nullptr, *out = make(1), milliseconds = 0;
  cudaEvent_t event = nullptr;
  REQUIRE(cudaHostAlloc(&pinned, 8, cudaHostAllocMapped) == cudaSuccess);
  REQUIRE(cudaEventCreateWithFlags(&event, cudaEventDefault) == cudaSuccess);
  pinned[0] = pinned[1] = 1;
  cudaMemcpyAsync(out, pinned, 4, cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(pinned + 1, out, 4, cudaMemcpyDeviceToHost, stream);
  cudaEventRecord(event, stream);
  launch(*this, 1, 1, 0, add, pinned + 1, 10);
  pinned[0] = 2;
  CHECK(pinned[1] == 1);
  CHECK(cudaEventElapsedTime(&milliseconds, event, event) == cudaErrorNotReady);
  cudaEventSynchronize(event);
  CHECK(pinned[1] == 2);
  cudaStreamSynchronize(stream);
  CHECK(pinned[1] == 12);
  CHECK(cudaEventDestroy(event) == cudaSuccess);
  CHECK(cudaFreeHost(pinned) == cudaSuccess);
}

TEST_CASE_FIXTURE(Gpu, "a graph freezes arguments and reads memory when it is replayed") {
  float *pinned = nullptr, *out = make(1);
  REQUIRE(cudaHostAlloc(&pinned, 4, cudaHostAllocDefault) == cudaSuccess);
  const Counts before = counts();
  begin_capture();
  cudaMemcpyAsync(out, pinned, 4, cudaMemcpyHostToDevice, stream);
  launch(*this, 2, 3, 0, add, out, 0.5);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  for (const float start : {10.0F, 20.0F}) {
    *pinned = start;
    cudaGraphLaunch(executable, stream);
    CHECK(download(out, 1)[0] == start + 3);
  }
  CHECK(counts().graph_nodes == 2);
  CHECK(counts().kernel_launches == before.kernel_launches);
  CHECK(counts().graph_launches == before.graph_launches + 2);
  CHECK(counts().float_atomics == before.float_atomics + 12);
  cudaFreeHost(pinned);
  cudaGraphLaunch(executable, stream);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
  clear_faults();
  CHECK(cudaGraphExecDestroy(executable) == cudaSuccess);
}

TEST_CASE_FIXTURE(Gpu, "what a capture forbids spoils it") {
  float *out = make(1), host = 0;
  begin_capture();
  SUBCASE("waiting") { CHECK(cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported); }
  SUBCASE("allocating") { CHECK(cudaMalloc(&out, 4) == cudaErrorStreamCaptureUnsupported); }
  SUBCASE("freeing") { CHECK(cudaFree(out) == cudaErrorStreamCaptureUnsupported); }
  SUBCASE("staging") { CHECK(cudaMemcpyAsync(out, &host, 4, cudaMemcpyDefault, stream) != cudaSuccess); }
  CHECK(launch(*this, 1, 1, 0, add, out, 1) == cudaErrorStreamCaptureInvalidated);
  CHECK(drop_capture() == cudaErrorStreamCaptureInvalidated);
  CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
}

TEST_CASE_FIXTURE(Gpu, "the legacy stream spoils a blocking stream's capture") {
  float* out = make(1);
  cudaStreamDestroy(stream);
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamDefault) == cudaSuccess);
  begin_capture();
  CHECK(cudaMemsetAsync(out, 0, 4, nullptr) == cudaErrorStreamCaptureImplicit);
  CHECK(drop_capture() == cudaErrorStreamCaptureInvalidated);
}

TEST_CASE_FIXTURE(Gpu, "other host threads have their own device and ignore a thread-local capture") {
  begin_capture();
  std::thread([] {
    Gpu other;
    float* out = other.make(64);
    launch(other, 1, 64, 4, broadcast, out, true);
    CHECK(other.download(out, 64) == Floats(64, 7));
    cudaSetDevice(1);
  }).join();
  CHECK(launch(*this, 1, 1, 0, add, nullptr, 1) == cudaSuccess);
  CHECK(drop_capture() == cudaSuccess);
}
