// cuDNN's batch norm, with its ReLU, for a training step in NHWC.

#include <functional>

#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/batch_norm.h>
#include <tachy/kernels/cuda/images/norm_trial.h>
#include <tachy/kernels/cuda/libraries.h>

// NVIDIA has deprecated these calls for its graph API, but cuDNN 9 has them.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace tachy::cuda {
namespace {

/// The only one that fuses.
constexpr cudnnBatchNormMode_t kMode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;

/// Operands are those of kCudnnNorm and kCudnnNormGrad. The state holds the inverse deviations, then cuDNN's
/// reserve.
class LibraryNorm {
 public:
  LibraryNorm(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs)
      : gpu_(gpu),
        handle_(gpu.dnn()),
        channels_(x.shape[1]),
        epsilon_(attrs.epsilon),
        ops_(attrs.relu ? CUDNN_BATCHNORM_OPS_BN_ACTIVATION : CUDNN_BATCHNORM_OPS_BN),
        images_(describe_images("batch_norm", x.shape, x.dtype, CUDNN_TENSOR_NHWC)),
        vectors_(describe_images("batch_norm", {1, channels_, 1, 1}, DType::float32, CUDNN_TENSOR_NCHW)) {
    TACHY_CHECKED(cudnnDeriveBNTensorDescriptor, vectors_.get(), images_.get(), kMode);
    if (attrs.relu) {
      cudnnActivationDescriptor_t made = nullptr;
      TACHY_CHECKED(cudnnCreateActivationDescriptor, &made);
      relu_.reset(made);
      TACHY_CHECKED(cudnnSetActivationDescriptor, made, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0);
    }
    cudnnTensorDescriptor_t d = images_.get();
    size_t backward_bytes = 0;
    TACHY_CHECKED(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, handle_, kMode, ops_, d, nullptr,
                  d, vectors_.get(), relu_.get(), &workspace_bytes_);
    TACHY_CHECKED(cudnnGetBatchNormalizationBackwardExWorkspaceSize, handle_, kMode, ops_, d, d, d, nullptr,
                  d, vectors_.get(), relu_.get(), &backward_bytes);
    TACHY_CHECKED(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, handle_, kMode, ops_, relu_.get(), d,
                  &reserve_bytes_);
    workspace_bytes_ = std::max(workspace_bytes_, backward_bytes);
  }

  size_t workspace_bytes() const { return workspace_bytes_; }
  size_t state_bytes() const { return reserve_offset() + reserve_bytes_; }

  void forward(void* const* x, std::byte* workspace) const {
    cudnnTensorDescriptor_t d = images_.get();
    auto* state = static_cast<std::byte*>(x[6]);
    TACHY_CHECKED(cudnnBatchNormalizationForwardTrainingEx, handle_, kMode, ops_, one(), zero(), d, x[0],
                  nullptr, nullptr, d, x[3], vectors_.get(), x[1], x[2], 1, nullptr, nullptr, epsilon_, x[4],
                  state, relu_.get(), workspace, workspace_bytes_, state + reserve_offset(), reserve_bytes_);
    variances_from_inverses(gpu_, static_cast<float*>(x[6]), static_cast<float*>(x[5]), channels_, epsilon_);
  }

  void backward(void* const* x, std::byte* workspace) const {
    cudnnTensorDescriptor_t d = images_.get();
    auto* state = static_cast<std::byte*>(x[5]);
    TACHY_CHECKED(cudnnBatchNormalizationBackwardEx, handle_, kMode, ops_, one(), zero(), one(), zero(), d,
                  x[0], d, x[3], d, x[6], nullptr, nullptr, d, x[7], vectors_.get(), x[1], x[2], x[8], x[9],
                  epsilon_, x[4], state, relu_.get(), workspace, workspace_bytes_, state + reserve_offset(),
                  reserve_bytes_);
  }

 private:
  static const void* one() { return factor(true, DType::float32); }
  static const void* zero() { return factor(false, DType::float32); }
  size_t reserve_offset() const { return detail::aligned(channels_ * sizeof(float), kGpuAlignment); }

  Gpu& gpu_;
  cudnnHandle_t handle_;
  int64_t channels_;
  double epsilon_;
  cudnnBatchNormOps_t ops_;
  TensorDescriptor images_;
  TensorDescriptor vectors_;
  Owned<cudnnActivationDescriptor_t, cudnnDestroyActivationDescriptor> relu_;
  size_t workspace_bytes_ = 0;
  size_t reserve_bytes_ = 0;
};

KernelPtr bind_direction(Gpu& gpu, const OpCall& call,
                         void (LibraryNorm::*direction)(void* const*, std::byte*) const) {
  const auto norm = std::make_shared<LibraryNorm>(gpu, call.inputs[0], call.attrs.as<detail::NormAttrs>());
  const auto enqueue = [norm, direction](void* const* operands, std::byte* workspace) {
    (*norm.*direction)(operands, workspace);
  };
  // cuDNN's mean and variance are float32, and a program's are float64.
  std::vector<Layout> wanted = operands_of(call);
  for (Layout& x : wanted) x.dtype = std::min(x.dtype, DType::float32);
  return staged(gpu, call, wanted, make_kernel(enqueue, norm->workspace_bytes(), "cuDNN"));
}

}  // namespace

// Which types and sizes it fuses depends on the GPU and the version, and only a run tells for sure. A choice
// by timing might go the other way next time, so a run that must repeat makes none.
std::optional<size_t> library_norm_bytes(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs) {
  if (x.dtype == DType::float64 || x.numel() == 0 || x.numel() > INT32_MAX || is_deterministic())
    return std::nullopt;
  gpu.dnn();
  try {
    const LibraryNorm norm(gpu, x, attrs);
    const std::string subject =
        fmt::format("cuDNN's batch norm{} of {} {}, epsilon {}", attrs.relu ? " and ReLU" : "",
                    to_string(x.dtype), to_string(x.shape), attrs.epsilon);
    std::optional<std::string> verdict = detail::recall_verdict(gpu.device(), subject);
    if (!verdict) {
      verdict = objection_to_norm(
          gpu, x, attrs,
          {std::bind_front(&LibraryNorm::forward, &norm), std::bind_front(&LibraryNorm::backward, &norm),
           norm.state_bytes(), norm.workspace_bytes()});
      detail::remember_verdict(gpu.device(), subject, *verdict);
    }
    if (verdict->empty()) return norm.state_bytes();
  } catch (const Failure&) {
    gpu.synchronize();  // which throws if that was more than a refusal
  }
  return std::nullopt;
}

KernelPtr bind_library_norm(Gpu& gpu, const OpCall& call) {
  return bind_direction(gpu, call, &LibraryNorm::forward);
}
KernelPtr bind_library_norm_grad(Gpu& gpu, const OpCall& call) {
  return bind_direction(gpu, call, &LibraryNorm::backward);
}

}  // namespace tachy::cuda
