// Mocks of the runtime's queries about devices, versions and errors.
#include <cstdio>

#include "blocks.h"
#include "calls.h"

using namespace tachy::simulator;

namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* description;
};

const ErrorText& text_of(cudaError_t error) {
#define TEXT(name, description) \
  { name, #name, description }
  static constexpr ErrorText kTexts[] = {
      TEXT(cudaSuccess, "no error"),
      TEXT(cudaErrorInvalidValue, "invalid argument"),
      TEXT(cudaErrorMemoryAllocation, "out of memory"),
      TEXT(cudaErrorInvalidConfiguration, "the launch configuration is illegal"),
      TEXT(cudaErrorInvalidMemcpyDirection, "the copy's direction is illegal"),
      TEXT(cudaErrorInsufficientDriver, "the driver is older than the runtime"),
      TEXT(cudaErrorDevicesUnavailable, "the device is busy or unavailable"),
      TEXT(cudaErrorNoKernelImageForDevice, "there is no kernel image for the device"),
      TEXT(cudaErrorUnsupportedPtxVersion, "the PTX is from an unsupported toolchain"),
      TEXT(cudaErrorNoDevice, "there is no CUDA device"),
      TEXT(cudaErrorInvalidDevice, "no device has that number"),
      TEXT(cudaErrorInvalidResourceHandle, "the handle is not valid here"),
      TEXT(cudaErrorIllegalState, "the call does not fit the resource's state"),
      TEXT(cudaErrorNotReady, "the work has not finished"),
      TEXT(cudaErrorIllegalAddress, "the device used an illegal address"),
      TEXT(cudaErrorLaunchFailure, "a kernel failed"),
      TEXT(cudaErrorNotSupported, "the operation is not supported"),
      TEXT(cudaErrorStreamCaptureUnsupported, "the call is not allowed during a capture"),
      TEXT(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"),
      TEXT(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"),
      TEXT(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
      TEXT(cudaErrorStreamCaptureWrongThread, "another thread began the capture"),
      TEXT(cudaErrorUnknown, "unknown error"),
  };
#undef TEXT
  for (const ErrorText& text : kTexts) {
    if (text.error == error) return text;
  }
  static constexpr ErrorText kOther = {cudaErrorUnknown, "unrecognized error code",
                                       "unrecognized error code"};
  return kOther;
}

void require_device(int device) {
  require(device_count() > 0, cudaErrorNoDevice, "there is no device");
  require(device >= 0 && device < device_count(), cudaErrorInvalidDevice, "no device has that number");
}

void answer(int* result, int value) {
  require(result != nullptr, cudaErrorInvalidValue, "the result's address is null");
  *result = value;
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  // Without a device the count stays unwritten, as it does without a driver.
  return static_cast<cudaError_t>(call({__func__, true, cudaErrorUnknown, cudaErrorNoDevice}, [&] {
    require(driver_version() / 1000 >= CUDART_VERSION / 1000, cudaErrorInsufficientDriver,
            "the driver is of an earlier major version");
    require_device(0);
    answer(count, device_count());
  }));
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call(__func__, [&] {
    require_device(0);
    answer(device, current_device());
  });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, [&] {
    require_device(device);
    require(device != settings().busy_device, cudaErrorDevicesUnavailable, "another process holds it");
    current_device() = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return runtime_call(__func__, [&] {
    require_device(device);
    require(prop != nullptr, cudaErrorInvalidValue, "prop is null");
    *prop = {};
    std::snprintf(prop->name, sizeof(prop->name), "Simulated GPU");
    prop->uuid.bytes[0] = static_cast<char>(device + 1);
    prop->pciBusID = device + 1;
    prop->major = settings().capability / 10;
    prop->minor = settings().capability % 10;
    prop->totalGlobalMem = settings().memory_bytes;
    prop->warpSize = 32;
    prop->sharedMemPerBlock = prop->sharedMemPerBlockOptin = kMaxSharedBytes;
    prop->sharedMemPerMultiprocessor = 4 * kMaxSharedBytes;
    prop->regsPerBlock = prop->regsPerMultiprocessor = 65536;
    prop->maxThreadsPerBlock = prop->maxThreadsDim[0] = prop->maxThreadsDim[1] = kMaxBlockThreads;
    prop->maxThreadsDim[2] = kMaxBlockDepth;
    prop->maxGridSize[0] = kMaxGridWidth;
    prop->maxGridSize[1] = prop->maxGridSize[2] = kMaxGridHeight;
    // Few multiprocessors, so that grids sized to fill the device stay cheap and their threads loop.
    prop->multiProcessorCount = 2;
    prop->maxThreadsPerMultiProcessor = 2048;
    prop->maxBlocksPerMultiProcessor = 32;
    prop->l2CacheSize = 1 << 20;
    prop->canMapHostMemory = prop->unifiedAddressing = prop->concurrentKernels = prop->asyncEngineCount = 1;
  });
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return runtime_call(__func__, [&] { answer(driverVersion, driver_version()); });
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  return runtime_call(__func__, [&] { answer(runtimeVersion, CUDART_VERSION); });
}

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).description; }

cudaError_t cudaGetLastError() {
  // A sticky error is not cleared by reading it.
  runtime_call(__func__, [] {
    if (has_fault(current_device())) require_healthy(current_device());
  });
  const cudaError_t error = last_error();
  last_error() = cudaSuccess;
  return error;
}
