// cuDNN's batch norm, with its ReLU, for a training step in NHWC.

#include <tachy/core/detail/image_attrs.h>
#include <tachy/kernels/cuda/images/batch_norm.h>
#include <tachy/kernels/cuda/libraries.h>

// NVIDIA has deprecated these calls for its graph API, but cuDNN 9 has them.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace tachy::cuda {
namespace {

/// The only one that fuses.
constexpr cudnnBatchNormMode_t kMode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;

/// Operands are in the order that NormAttrs gives. The state holds the inverse deviations, then cuDNN's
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

  /// Runs both directions on NaNs. Throws if cuDNN refuses, and is false if its ReLU hides them.
  bool passes_trial(const Layout& images) const {
    std::vector<std::shared_ptr<void>> memory;
    const auto make = [&](size_t bytes, int value = 0) {
      return memory.emplace_back(scratch(gpu_, bytes, value)).get();
    };
    const auto vector = [&] { return make(channels_ * sizeof(float)); };
    void* x = make(images.extent_bytes(), 0xFF);
    void* y = make(images.extent_bytes());
    void* state = make(state_bytes());
    auto* workspace = static_cast<std::byte*>(make(workspace_bytes_));
    void* const first[] = {x, vector(), vector(), y, vector(), vector(), state};
    void* const second[] = {x,
                            first[1],
                            first[2],
                            y,
                            first[4],
                            state,
                            make(images.extent_bytes()),
                            make(images.extent_bytes()),
                            vector(),
                            vector()};
    forward(first, workspace);
    backward(second, workspace);
    // The high half of a float32 is a bfloat16, and of two bfloat16 it is the second.
    float value = 0;
    gpu_.download(&value, y, sizeof value);
    return is_nan(value);
  }

 private:
  static const void* one() { return factor(true, DType::float32); }
  static const void* zero() { return factor(false, DType::float32); }
  size_t reserve_offset() const { return detail::aligned(channels_ * sizeof(float), detail::kGpuAlignment); }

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
  const auto norm = std::make_shared<LibraryNorm>(gpu, call.inputs[0], detail::NormAttrs::from(call.attrs));
  return make_kernel([norm, direction](void* const* operands,
                                       std::byte* workspace) { (*norm.*direction)(operands, workspace); },
                     norm->workspace_bytes(), "cuDNN");
}

}  // namespace

// Which types and sizes it fuses depends on the GPU and the version, and only a run tells for sure.
std::optional<size_t> library_norm_bytes(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs) {
  if (x.dtype == DType::float64 || x.numel() > INT32_MAX) return std::nullopt;
  gpu.dnn();
  try {
    const LibraryNorm norm(gpu, x, attrs);
    if (norm.passes_trial(x)) return norm.state_bytes();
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
