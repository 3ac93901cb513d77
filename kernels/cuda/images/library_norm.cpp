// cuDNN's batch norm, with its ReLU, for a training step in NHWC, and the test that decides whether to use
// it.

#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/batch_norm.h>
#include <tachy/kernels/cuda/libraries.h>
#include <tachy/kernels/cuda/passes/passes.h>
#include <tachy/kernels/cuda/validation.h>

// NVIDIA has deprecated these calls for its graph API, but cuDNN 9 has them.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace tachy::cuda {
namespace {

/// The only mode that fuses a ReLU.
constexpr cudnnBatchNormMode_t kMode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;

/// The operands are those of kCudnnNorm and kCudnnNormGrad. The state holds the inverse standard deviations,
/// and then cuDNN's reserve space.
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

/// Random inputs for the distinct images of a test batch, and the results of both passes in float64.
struct NormReference {
  NormReference(const Layout& images, const detail::NormAttrs& attrs) {
    const Shape channels{1, images.shape[1], 1, 1};
    const int64_t count = images.numel() / images.shape[1];
    const auto total = [&](const Tensor& terms) {
      return sum(terms * image_counts(images.shape[0]), {0, 2, 3}, true);
    };
    // A mean far above the standard deviation exposes a variance that suffers from cancellation.
    x = random_values(distinct_images(images.shape), images.dtype, 0,
                      images.dtype == DType::float32 ? 100 : 8);
    weight = random_values(channels, DType::float32, 2, 1.5);
    bias = random_values(channels, DType::float32, 3);
    mean = total(x) / count;
    variance = total(square(x - mean)) / count;
    const Tensor inverse = rsqrt(variance + attrs.epsilon);
    const Tensor unit = (x - mean) * inverse;
    y = unit * weight + bias;
    // Rounding may put an input of the ReLU on either side of zero, so the gradient is zero near there.
    dy = where(abs(y) < 0.05, 0, random_values(x.shape(), images.dtype, 1));
    const Tensor gated = attrs.relu ? where(y < 0, 0, dy) : dy;
    if (attrs.relu) y = relu(y);
    dbias = total(gated);
    dweight = total(gated * unit);
    dx = (gated - (dbias + unit * dweight) / count) * inverse * weight;
  }

  Tensor x, weight, bias, dy;
  Tensor y, mean, variance, dx, dweight, dbias;
};

/// Why cuDNN's batch norm should not be used for `images`. Empty if it agrees with the CPU, propagates NaN,
/// and is faster than tachy's own kernels.
std::string validate_norm(Gpu& gpu, const LibraryNorm& library, const Layout& images,
                          const detail::NormAttrs& attrs) {
  const NormReference expected(images, attrs);
  const Layout row = Layout::dense(expected.mean.shape(), DType::float32);
  const TestOperand x(gpu, images, expected.x), dy(gpu, images, expected.dy), y(gpu, images), dx(gpu, images);
  const TestOperand weight(gpu, row, expected.weight), bias(gpu, row, expected.bias);
  const TestOperand mean(gpu, row), variance(gpu, row), dweight(gpu, row), dbias(gpu, row);
  const TestOperand state(gpu, Layout::dense({library.state_bytes()}, DType::uint8));

  const Layout vector = Layout::dense({images.shape[1]}, DType::float32);
  const KernelPtr moments =
      bind_channel_moments(gpu, {detail::ops::channel_moments, attrs, {images}, {vector, vector}});
  const KernelPtr forward =
      bind_batch_norm(gpu, {detail::ops::norm, attrs, {images, vector, vector, vector, vector}, {images}});
  const KernelPtr backward = bind_batch_norm_grad(gpu, {detail::ops::norm_grad,
                                                        attrs,
                                                        {images, vector, vector, vector, vector, images},
                                                        {images, vector, vector}});
  const auto memory = scratch(
      gpu, std::max({library.workspace_bytes(), moments->bytes, forward->bytes, backward->bytes}), 0xFF);
  auto* const workspace = static_cast<std::byte*>(memory.get());
  const auto addresses = [](const auto&... operands) { return std::array{operands.data()...}; };
  const auto run_library = [&](const TestOperand& input) {
    library.forward(addresses(input, weight, bias, y, mean, variance, state).data(), workspace);
    library.backward(addresses(input, weight, bias, y, mean, state, dy, dx, dweight, dbias).data(),
                     workspace);
  };
  const auto run_own = [&] {
    moments->run(addresses(x, mean, variance).data(), workspace);
    forward->run(addresses(x, weight, bias, mean, variance, y).data(), workspace);
    backward->run(addresses(x, weight, bias, mean, variance, dy, dx, dweight, dbias).data(), workspace);
  };

  run_library(x);
  const double error =
      std::max({y.relative_error(expected.y), dx.relative_error(expected.dx),
                dweight.relative_error(expected.dweight), dbias.relative_error(expected.dbias)});
  if (error > (images.dtype == DType::bfloat16 ? 1e-2 : 1e-4) ||
      std::max(mean.relative_error(expected.mean), variance.relative_error(expected.variance)) > 1e-4)
    return "it disagrees with the CPU";
  const TestOperand nans(gpu, images);
  run_library(nans);
  if (!std::isinf(y.relative_error(expected.y))) return "it does not propagate NaN";
  return benchmark(gpu, [&] { run_library(x); }) < benchmark(gpu, run_own)
             ? ""
             : "it is no faster than tachy's own";
}

}  // namespace

// Which types and sizes cuDNN fuses depends on the GPU and the version, and only running it tells. A
// benchmark could come out differently next time, so deterministic runs never use it.
std::optional<size_t> library_norm_bytes(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs) {
  if (x.dtype == DType::float64 || x.numel() == 0 || x.numel() > INT32_MAX || is_deterministic())
    return std::nullopt;
  gpu.dnn();
  try {
    const LibraryNorm norm(gpu, x, attrs);
    const std::string test =
        fmt::format("cuDNN's batch norm{} of {} {}, epsilon {}", attrs.relu ? " and ReLU" : "",
                    to_string(x.dtype), to_string(x.shape), attrs.epsilon);
    const auto validate = [&] { return validate_norm(gpu, norm, x, attrs); };
    if (detail::run_cached_test(gpu.device(), test, validate).empty()) return norm.state_bytes();
  } catch (const Failure&) {
    gpu.synchronize();  // throws if the GPU has failed, and cuDNN has not just refused the call
  }
  return std::nullopt;
}

KernelPtr bind_library_norm(Gpu& gpu, const OpCall& call) {
  const auto norm = std::make_shared<LibraryNorm>(gpu, call.inputs[0], call.attrs.as<detail::NormAttrs>());
  const auto pass = &call.op == &kCudnnNorm ? &LibraryNorm::forward : &LibraryNorm::backward;
  // cuDNN's mean and variance are float32, and a program's are float64.
  std::vector<Layout> wanted = operands_of(call);
  for (Layout& x : wanted) x.dtype = std::min(x.dtype, DType::float32);
  return staged(gpu, call, wanted,
                make_kernel(std::bind_front(pass, norm), norm->workspace_bytes(), "cuDNN"));
}

}  // namespace tachy::cuda
