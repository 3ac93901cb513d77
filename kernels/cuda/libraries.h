#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>

#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/layout.h>
#include <tachy/kernels/cuda/status.h>

// What the calls of cuBLAS and cuDNN share.
namespace tachy::cuda {

inline void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) report(call, cublasGetStatusString(status));
}

inline void check(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) report(call, cudnnGetErrorString(status));
}

/// cuDNN loads its parts when they are first called, and ends the process if one is missing. This loads a
/// part, such as "graph", from beside the main library, or throws a Failure. Any call of cuDNN needs that
/// one.
void load_cudnn_part(std::string_view part);

/// Both libraries count in int.
inline int narrowed(std::string_view op, int64_t size) {
  if (size > std::numeric_limits<int>::max())
    detail::refuse("{}: {} is more elements than NVIDIA's libraries can count; work in parts", op, size);
  return static_cast<int>(size);
}

/// The address of an alpha or a beta of 0 or 1, in the type that goes with data of `dtype`.
inline const void* factor(bool one, DType dtype) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  return dtype == DType::float64 ? static_cast<const void*>(&kDoubles[one]) : &kFloats[one];
}

inline cudnnDataType_t dnn_type(DType dtype) {
  return dtype == DType::float64   ? CUDNN_DATA_DOUBLE
         : dtype == DType::float32 ? CUDNN_DATA_FLOAT
                                   : CUDNN_DATA_BFLOAT16;
}

using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

inline TensorDescriptor describe_images(std::string_view op, const Shape& shape, DType dtype,
                                        cudnnTensorFormat_t format) {
  narrowed(op, shape.numel());
  cudnnTensorDescriptor_t made = nullptr;
  TACHY_CHECKED(cudnnCreateTensorDescriptor, &made);
  TensorDescriptor descriptor(made);
  TACHY_CHECKED(cudnnSetTensor4dDescriptor, made, format, dnn_type(dtype), shape[0], shape[1], shape[2],
                shape[3]);
  return descriptor;
}

}  // namespace tachy::cuda
