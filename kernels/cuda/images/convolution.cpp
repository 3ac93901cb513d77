// cuDNN's legacy convolution API. It is deprecated, but only it lets the caller name an algorithm.

#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/convolution.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace tachy::cuda {
namespace {

using detail::ConvPass;
using enum ConvAlgorithm;

struct Entry {
  ConvPass pass;
  const char* name;
  ConvAlgorithm family;
  int algorithm;
  bool deterministic = true;
};

constexpr Entry kAlgorithms[] = {
    {ConvPass::forward, "precomputed_gemm", implicit_gemm, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM},
    {ConvPass::forward, "implicit_gemm", implicit_gemm, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM},
    {ConvPass::forward, "gemm", gemm, CUDNN_CONVOLUTION_FWD_ALGO_GEMM},
    {ConvPass::forward, "winograd_fused", winograd_fused, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD},
    {ConvPass::forward, "winograd_nonfused", winograd_nonfused, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED},
    {ConvPass::forward, "fft", fft, CUDNN_CONVOLUTION_FWD_ALGO_FFT},
    {ConvPass::forward, "fft_tiling", fft, CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING},
    {ConvPass::input_grad, "implicit_gemm", implicit_gemm, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1},
    {ConvPass::input_grad, "atomic_gemm", implicit_gemm, CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, false},
    {ConvPass::input_grad, "winograd_fused", winograd_fused, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD},
    {ConvPass::input_grad, "winograd_nonfused", winograd_nonfused,
     CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED},
    {ConvPass::input_grad, "fft", fft, CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT},
    {ConvPass::input_grad, "fft_tiling", fft, CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING},
    {ConvPass::weight_grad, "implicit_gemm", implicit_gemm, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1},
    {ConvPass::weight_grad, "atomic_precomputed_gemm", implicit_gemm, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3,
     false},
    {ConvPass::weight_grad, "atomic_gemm", implicit_gemm, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, false},
    {ConvPass::weight_grad, "winograd_nonfused", winograd_nonfused,
     CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED},
    {ConvPass::weight_grad, "fft", fft, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT},
    {ConvPass::weight_grad, "fft_tiling", fft, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING},
};

/// DEFAULT_MATH allows TF32, so strict float32 needs FMA_MATH. Whether DEFAULT_MATH or TENSOR_OP_MATH uses
/// the tensor cores depends on cuDNN's version, so both are candidates.
std::vector<cudnnMathType_t> math_types(DType dtype) {
  if (dtype == DType::float64) return {CUDNN_DEFAULT_MATH};
  if (dtype == DType::bfloat16) return {CUDNN_TENSOR_OP_MATH, CUDNN_DEFAULT_MATH};
  if (current_precision() == Precision::fp32) return {CUDNN_FMA_MATH};
  return {CUDNN_DEFAULT_MATH, CUDNN_TENSOR_OP_MATH};
}

}  // namespace

Convolution::Convolution(Gpu& gpu, const OpCall& call, bool channels_last)
    : handle_(gpu.dnn()), pass_(detail::ConvShapes(call).pass), dtype_(call.outputs[0].dtype) {
  const detail::ConvShapes shapes(call);
  const cudnnTensorFormat_t format = channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  x_ = describe_images(call.op.name, shapes.x, dtype_, format);
  y_ = describe_images(call.op.name, shapes.y, dtype_, format);

  const Shape& w = shapes.weight;
  narrowed(call.op.name, w.numel());
  cudnnFilterDescriptor_t filter = nullptr;
  TACHY_CHECKED(cudnnCreateFilterDescriptor, &filter);
  weight_.reset(filter, cudnnDestroyFilterDescriptor);
  TACHY_CHECKED(cudnnSetFilter4dDescriptor, filter, dnn_type(dtype_), format, w[0], w[1], w[2], w[3]);

  const ConvOptions o = call.attrs.as<detail::ConvAttrs>().options;
  cudnnConvolutionDescriptor_t made = nullptr;
  TACHY_CHECKED(cudnnCreateConvolutionDescriptor, &made);
  convolution_.reset(made, cudnnDestroyConvolutionDescriptor);
  TACHY_CHECKED(cudnnSetConvolution2dDescriptor, made, o.padding.height, o.padding.width, o.stride.height,
                o.stride.width, o.dilation.height, o.dilation.width, CUDNN_CROSS_CORRELATION,
                dnn_type(compute_type(dtype_)));
  TACHY_CHECKED(cudnnSetConvolutionGroupCount, made, o.groups);
}

std::vector<ConvMethod> Convolution::methods() const {
  std::vector<ConvMethod> found;
  for (const Entry& entry : kAlgorithms) {
    if (entry.pass != pass_ || (is_deterministic() && !entry.deterministic)) continue;
    for (const cudnnMathType_t math : math_types(dtype_))
      found.push_back({fmt::format("{}{}", entry.name, math == CUDNN_TENSOR_OP_MATH ? "+tensor" : ""),
                       entry.family, entry.algorithm, math});
  }
  return found;
}

std::optional<size_t> Convolution::workspace_bytes(const ConvMethod& method) {
  cudnnConvolutionDescriptor_t c = convolution_.get();
  TACHY_CHECKED(cudnnSetConvolutionMathType, c, method.math);
  size_t bytes = 0;
  const cudnnStatus_t status =
      pass_ == ConvPass::forward ? cudnnGetConvolutionForwardWorkspaceSize(
                                       handle_, x_.get(), weight_.get(), c, y_.get(),
                                       static_cast<cudnnConvolutionFwdAlgo_t>(method.algorithm), &bytes)
      : pass_ == ConvPass::input_grad
          ? cudnnGetConvolutionBackwardDataWorkspaceSize(
                handle_, weight_.get(), y_.get(), c, x_.get(),
                static_cast<cudnnConvolutionBwdDataAlgo_t>(method.algorithm), &bytes)
          : cudnnGetConvolutionBackwardFilterWorkspaceSize(
                handle_, x_.get(), y_.get(), c, weight_.get(),
                static_cast<cudnnConvolutionBwdFilterAlgo_t>(method.algorithm), &bytes);
  // A status's thousands are its category. The descriptors are valid, so BAD_PARAM refers to the algorithm.
  const int kind = status / 1000 * 1000;
  if (kind == CUDNN_STATUS_NOT_SUPPORTED || kind == CUDNN_STATUS_BAD_PARAM) return std::nullopt;
  check(status, "cuDNN's workspace query");
  return bytes;
}

void Convolution::enqueue(const ConvMethod& method, void* const* operands, void* workspace, size_t bytes) {
  cudnnConvolutionDescriptor_t c = convolution_.get();
  TACHY_CHECKED(cudnnSetConvolutionMathType, c, method.math);
  const void* one = factor(true, dtype_);
  const void* zero = factor(false, dtype_);
  if (pass_ == ConvPass::forward) {
    TACHY_CHECKED(cudnnConvolutionForward, handle_, one, x_.get(), operands[0], weight_.get(), operands[1], c,
                  static_cast<cudnnConvolutionFwdAlgo_t>(method.algorithm), workspace, bytes, zero, y_.get(),
                  operands[2]);
  } else if (pass_ == ConvPass::input_grad) {
    TACHY_CHECKED(cudnnConvolutionBackwardData, handle_, one, weight_.get(), operands[1], y_.get(),
                  operands[0], c, static_cast<cudnnConvolutionBwdDataAlgo_t>(method.algorithm), workspace,
                  bytes, zero, x_.get(), operands[2]);
  } else {
    TACHY_CHECKED(cudnnConvolutionBackwardFilter, handle_, one, x_.get(), operands[0], y_.get(), operands[1],
                  c, static_cast<cudnnConvolutionBwdFilterAlgo_t>(method.algorithm), workspace, bytes, zero,
                  weight_.get(), operands[2]);
  }
}

}  // namespace tachy::cuda
