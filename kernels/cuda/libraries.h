#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <dlfcn.h>

#include <filesystem>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/layout.h>
#include <tachy/kernels/cuda/status.h>

// Error checks, types and descriptors for calls to cuBLAS and cuDNN.
namespace tachy::cuda {

inline void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) report(call, cublasGetStatusString(status));
}

inline void check(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) report(call, cudnnGetErrorString(status));
}

/// Loads a sub-library of cuDNN from beside the main one, or throws a Failure. cuDNN would load it on first
/// use, and abort the process if it is missing. Every cuDNN call needs the sub-library "graph".
inline void load_cudnn_part(std::string_view part) {
  const std::string name = fmt::format("libcudnn_{}.so.{}", part, CUDNN_MAJOR);
  if (dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  Dl_info main_library{};
  std::filesystem::path path = name;
  if (dladdr(reinterpret_cast<void*>(&cudnnGetVersion), &main_library) != 0) {
    const auto beside = std::filesystem::path(main_library.dli_fname).replace_filename(name);
    if (std::error_code ignored; exists(beside, ignored)) path = beside;
  }
  if (dlopen(path.c_str(), RTLD_LAZY) == nullptr) report("loading cuDNN", dlerror());
}

/// `size` as the int that cuBLAS and cuDNN take. It throws if that overflows.
inline int narrowed(std::string_view op, int64_t size) {
  if (size > std::numeric_limits<int>::max())
    detail::refuse("{}: {} elements exceed the 32-bit sizes of cuBLAS and cuDNN; split the tensor", op, size);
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
