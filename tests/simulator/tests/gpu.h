#pragma once

#include <cuda_runtime.h>
#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "simulator/control.h"

using Floats = std::vector<float>;

// A stream on device 0 with memory to go with it, and a simulator put back as it was.
struct Gpu {
  Gpu() { REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess); }
  ~Gpu() {
    tachy::simulator::clear_faults();
    tachy::simulator::settings() = saved;
    cudaSetDevice(0);
    cudaStreamDestroy(stream);
    for (float* buffer : buffers) cudaFree(buffer);
  }

  float* make(size_t count) {
    REQUIRE(cudaMalloc(&buffers.emplace_back(), 4 * count) == cudaSuccess);
    return buffers.back();
  }
  float* upload(const Floats& values) {
    float* buffer = make(values.size());
    REQUIRE(cudaMemcpyAsync(buffer, values.data(), 4 * values.size(), cudaMemcpyHostToDevice, stream) == 0);
    return buffer;
  }
  Floats download(const float* buffer, size_t count) const {
    Floats values(count);
    REQUIRE(cudaMemcpyAsync(values.data(), buffer, 4 * count, cudaMemcpyDeviceToHost, stream) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    return values;
  }

  void begin_capture() const {
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) == 0);
  }
  // Ends the capture and throws its graph away.
  cudaError_t drop_capture() const {
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream, &graph);
    if (graph != nullptr) cudaGraphDestroy(graph);
    return status;
  }

  cudaStream_t stream = nullptr;
  std::vector<float*> buffers;
  tachy::simulator::Settings saved = tachy::simulator::settings();
};

inline bool refused_for(const char* words) {
  return tachy::simulator::last_refusal().find(words) != std::string::npos;
}
