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

  /// Those that this thread's precision and determinism allow. Within a family, the likely best comes first.
  std::vector<ConvMethod> methods() const;
  /// Nothing if it does not fit.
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

/// The pass, the sizes, the layout and this thread's arithmetic, as in "forward:2x8x8x8>8,k3x3,nchw,tf32".
std::string problem_name(const OpCall& call, bool channels_last);

/// Whether a method that fits gives the CPU's result, but for rounding. It is run once for each card and
/// problem.
bool agrees_with_cpu(Gpu& gpu, Convolution& convolution, const ConvMethod& method, const OpCall& call,
                     bool channels_last);

/// The fastest method that agrees with the CPU, by this thread's picks, or else the machine's cache, or else
/// a measurement, which both keep.
ConvMethod tuned_method(Gpu& gpu, Convolution& convolution, const OpCall& call, bool channels_last);

}  // namespace tachy::cuda
