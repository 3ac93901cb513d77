#pragma once

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/kernel.h>
#include <tachy/kernels/cuda/libraries.h>

namespace tachy::cuda {

/// One of cuDNN's algorithms for a pass, under one math type.
struct ConvMethod {
  std::string name;
  /// implicit_gemm, gemm, winograd_fused, winograd_nonfused or fft.
  ConvAlgorithm family;
  int algorithm;
  cudnnMathType_t math;
};

/// One pass of a convolution, on aligned operands that are all in one layout.
class Convolution {
 public:
  Convolution(Gpu& gpu, const OpCall& call, bool channels_last);

  /// The methods that this thread's precision and determinism allow. Within a family, the likely fastest is
  /// first.
  std::vector<ConvMethod> methods() const;
  /// Empty if cuDNN does not support `method` for this convolution.
  std::optional<size_t> workspace_bytes(const ConvMethod& method);
  void enqueue(const ConvMethod& method, void* const* operands, void* workspace, size_t bytes);

 private:
  cudnnHandle_t handle_;
  detail::ConvPass pass_;
  DType dtype_;
  TensorDescriptor x_;
  TensorDescriptor y_;
  std::shared_ptr<cudnnFilterStruct> weight_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
};

}  // namespace tachy::cuda
