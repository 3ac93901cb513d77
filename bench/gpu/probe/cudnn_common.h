#pragma once

// What the questions about cuDNN share: its handle, its errors, and tensors on the device.

#include <cudnn.h>

#include "probe.h"

namespace probe {

inline constexpr float kOne = 1;
inline constexpr float kZero = 0;
inline constexpr auto kNchw = CUDNN_TENSOR_NCHW;
inline constexpr auto kNhwc = CUDNN_TENSOR_NHWC;
inline constexpr const char* kErrors =
    "An error is the largest difference from float64 over the largest magnitude.";

inline void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::string_view name = cudnnGetErrorString(status);
  if (name.starts_with("CUDNN_STATUS_")) name.remove_prefix(13);
  char reason[100] = {};
  cudnnGetLastErrorString(reason, sizeof(reason) - 1);
  const bool plain = name.starts_with("NOT_SUPPORTED") || reason[0] == 0;
  throw std::runtime_error(fmt::format("{}: {}{}", what, name, plain ? "" : fmt::format(" ({})", reason)));
}

inline cudnnHandle_t handle() {
  static cudnnHandle_t made = nullptr;
  if (made == nullptr) {
    check(cudnnCreate(&made), "handle");
    check(cudnnSetStream(made, stream()), "stream");
  }
  return made;
}

struct Shape {
  int n, c, h, w;
  int size() const { return n * c * h * w; }
  int channel_of(int index) const { return index / (h * w) % c; }
};

/// How tensors lie on the device. On the host they are NCHW.
struct Storage {
  cudaDataType type;
  cudnnTensorFormat_t format;

  std::string name() const {
    const char* number = type == CUDA_R_32F ? "float" : type == CUDA_R_16F ? "half" : "bfloat16";
    return fmt::format("{} {}", number, format == kNchw ? "NCHW" : "NHWC");
  }
  cudnnDataType_t data_type() const {
    return type == CUDA_R_32F ? CUDNN_DATA_FLOAT : type == CUDA_R_16F ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  }
  std::shared_ptr<cudnnTensorStruct> describe(Shape s) const {
    auto tensor = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check(cudnnSetTensor4dDescriptor(tensor.get(), format, data_type(), s.n, s.c, s.h, s.w), "tensor");
    return tensor;
  }
  Buffer put(const Values& values, Shape s) const { return Buffer(transposed(values, s.c, s.h * s.w), type); }
  Values get(const Buffer& buffer, Shape s) const { return transposed(buffer.read(), s.h * s.w, s.c); }
  Values transposed(const Values& values, size_t rows, size_t columns) const {
    if (format == kNchw) return values;
    Values result(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t within = i % (rows * columns);
      result[i - within + within % columns * rows + within / columns] = values[i];
    }
    return result;
  }
};

}  // namespace probe
