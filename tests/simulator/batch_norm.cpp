// cuDNN's batch norm for training, alone or fused with an addition and a ReLU.
#include "allocations.h"
#include "dnn.h"

using namespace tachy::simulator;

namespace {

struct Plan {
  BatchNorm norm;
  View parameter;  // The shape of the per-channel vectors.
  bool adds = false;
  bool persistent = false;  // The NHWC kernel, which alone needs a workspace and a reserve space.
  uint64_t fingerprint = 0;

  // The sizes are made up.
  size_t forward_bytes() const { return persistent ? 16 * norm.x.size[1] + 132 : 0; }
  size_t backward_bytes() const { return persistent ? 24 * norm.x.size[1] + 260 : 0; }
  size_t reserve_bytes() const { return persistent ? (norm.relu ? norm.x.count() / 8 : 0) + 20 : 0; }

  // Assumed: the other images must be laid out as x is.
  View read_image(const char* name, cudnnTensorDescriptor_t descriptor) const {
    const View image = read_tensor(name, descriptor);
    for (int axis = 0; axis < 4; ++axis) {
      require(image.size[axis] == norm.x.size[axis] && image.type == norm.x.type, CUDNN_STATUS_BAD_PARAM,
              name, "differs from x in shape or type");
      require(image.size[axis] == 1 || image.stride[axis] == norm.x.stride[axis], CUDNN_STATUS_NOT_SUPPORTED,
              name, "differs from x in layout");
    }
    return image;
  }

  void read_parameter(cudnnTensorDescriptor_t descriptor) {
    parameter = read_tensor("the scale", descriptor);
    require(parameter.size[1] == norm.x.size[1] && parameter.count() == norm.x.size[1] && is_nchw(parameter),
            CUDNN_STATUS_BAD_PARAM, "the scale is not a packed 1 x C x 1 x 1");
    require(parameter.type == (norm.x.type == Type::float64 ? Type::float64 : Type::float32),
            CUDNN_STATUS_BAD_PARAM, "the scale must be double for double data and otherwise float");
  }

  // Assumed: the fused kernel loads four channels at once.
  void bind_parameter(Work& work, const char* name, View& view, const void* address, bool written) const {
    view = parameter;
    bind_tensor(work, name, view, address, written, norm.relu ? 16 : 1);
  }

  void bind_saved(Work& work, const void* mean, const void* inverse_deviation, bool written) {
    if (mean == nullptr && inverse_deviation == nullptr) return;
    bind_parameter(work, "the saved mean", norm.saved_mean, mean, written);
    bind_parameter(work, "the saved inverse variance", norm.saved_inverse_deviation, inverse_deviation,
                   written);
  }

  // Without a workspace, an unfused call falls back to the kernel that needs none.
  void allow_fallback(const void* workspace, size_t bytes) {
    if (!norm.relu && workspace == nullptr && bytes == 0) persistent = false;
  }

  void set_epsilon(double epsilon) {
    require(epsilon >= CUDNN_BN_MIN_EPSILON, CUDNN_STATUS_BAD_PARAM, "epsilon is below CUDNN_BN_MIN_EPSILON");
    norm.epsilon = epsilon;
  }
};

void read_activation(BatchNorm& norm, cudnnActivationDescriptor_t descriptor) {
  cudnnActivationMode_t mode{};
  cudnnNanPropagation_t nan{};
  double coefficient = 0;
  require(descriptor != nullptr && cudnnGetActivationDescriptor(descriptor, &mode, &nan, &coefficient) == 0,
          CUDNN_STATUS_BAD_PARAM, "the activation's descriptor is null or unset");
  require(mode == CUDNN_ACTIVATION_RELU, CUDNN_STATUS_NOT_SUPPORTED, "only ReLU can be fused");
  norm.relu = true;
  norm.relu_drops_nan = nan == CUDNN_NOT_PROPAGATE_NAN;
}

Plan make_plan(cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, cudnnTensorDescriptor_t x,
               cudnnActivationDescriptor_t activation) {
  require(mode == CUDNN_BATCHNORM_SPATIAL || mode == CUDNN_BATCHNORM_SPATIAL_PERSISTENT,
          CUDNN_STATUS_NOT_SUPPORTED, "only the spatial modes are simulated");
  Plan plan;
  const View& image = plan.norm.x = read_tensor("x", x);
  require(is_nchw(image) || is_nhwc(image), CUDNN_STATUS_NOT_SUPPORTED, "x is not packed NCHW or NHWC");
  // The documentation names only half for this kernel. Assumed: it takes bfloat16 and float as well.
  plan.persistent = mode == CUDNN_BATCHNORM_SPATIAL_PERSISTENT && is_nhwc(image) && image.size[1] % 4 == 0 &&
                    image.type != Type::float64;
  plan.adds = ops == CUDNN_BATCHNORM_OPS_BN_ADD_ACTIVATION;
  plan.fingerprint = fingerprint(mix(mode, 4 * static_cast<uint64_t>(ops)), image);
  if (ops == CUDNN_BATCHNORM_OPS_BN) return plan;
  read_activation(plan.norm, activation);
  require(plan.persistent, CUDNN_STATUS_NOT_SUPPORTED,
          "fusion needs NHWC, SPATIAL_PERSISTENT, a multiple of 4 channels and a type other than double");
  require(settings().fused_batch_norm, CUDNN_STATUS_NOT_SUPPORTED, "this device has no fused batch norm");
  return plan;
}

void read_forward(Plan& plan, cudnnTensorDescriptor_t z, cudnnTensorDescriptor_t y,
                  cudnnTensorDescriptor_t parameter) {
  if (plan.adds) plan.norm.z = plan.read_image("z", z);
  plan.norm.y = plan.read_image("y", y);
  plan.read_parameter(parameter);
}

void read_backward(Plan& plan, cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t dy,
                   cudnnTensorDescriptor_t dz, cudnnTensorDescriptor_t dx,
                   cudnnTensorDescriptor_t parameter) {
  if (plan.norm.relu) plan.norm.y = plan.read_image("y", y);
  if (plan.adds) plan.norm.dz = plan.read_image("dz", dz);
  plan.norm.dy = plan.read_image("dy", dy);
  plan.norm.dx = plan.read_image("dx", dx);
  plan.read_parameter(parameter);
}

// What the forward pass leaves in the reserve space. The real ReLU's gate may come from there, from y or from
// the bias, so the pattern depends on the last two, and the backward pass must be given all three unchanged.
std::string reserve_pattern(const Plan& plan) {
  std::string pattern(plan.reserve_bytes(), '\0');
  uint64_t hash = mix(plan.fingerprint, plan.norm.relu ? gate_fingerprint(plan.norm) : 0);
  for (char& byte : pattern) byte = static_cast<char>(hash = mix(hash, 0));
  return pattern;
}

void answer(size_t* result, size_t bytes) {
  require(result != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "sizeInBytes is null");
  *result = bytes;
}

}  // namespace

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, cudnnTensorDescriptor_t xDesc,
    cudnnTensorDescriptor_t zDesc, cudnnTensorDescriptor_t yDesc,
    cudnnTensorDescriptor_t bnScaleBiasMeanVarDesc, cudnnActivationDescriptor_t activationDesc,
    size_t* sizeInBytes) {
  return dnn_query(__func__, [&] {
    find_dnn_handle(handle);
    Plan plan = make_plan(mode, bnOps, xDesc, activationDesc);
    read_forward(plan, zDesc, yDesc, bnScaleBiasMeanVarDesc);
    answer(sizeInBytes, plan.forward_bytes());
  });
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, cudnnTensorDescriptor_t xDesc,
    cudnnTensorDescriptor_t yDesc, cudnnTensorDescriptor_t dyDesc, cudnnTensorDescriptor_t dzDesc,
    cudnnTensorDescriptor_t dxDesc, cudnnTensorDescriptor_t dBnScaleBiasDesc,
    cudnnActivationDescriptor_t activationDesc, size_t* sizeInBytes) {
  return dnn_query(__func__, [&] {
    find_dnn_handle(handle);
    Plan plan = make_plan(mode, bnOps, xDesc, activationDesc);
    read_backward(plan, yDesc, dyDesc, dzDesc, dxDesc, dBnScaleBiasDesc);
    answer(sizeInBytes, plan.backward_bytes());
  });
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps,
    cudnnActivationDescriptor_t activationDesc, cudnnTensorDescriptor_t xDesc, size_t* sizeInBytes) {
  return dnn_query(__func__, [&] {
    find_dnn_handle(handle);
    answer(sizeInBytes, make_plan(mode, bnOps, xDesc, activationDesc).reserve_bytes());
  });
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, const void* alpha,
    const void* beta, cudnnTensorDescriptor_t xDesc, const void* xData, cudnnTensorDescriptor_t zDesc,
    const void* zData, cudnnTensorDescriptor_t yDesc, void* yData,
    cudnnTensorDescriptor_t bnScaleBiasMeanVarDesc, const void* bnScale, const void* bnBias,
    double exponentialAverageFactor, void* resultRunningMean, void* resultRunningVariance, double epsilon,
    void* resultSaveMean, void* resultSaveInvVariance, cudnnActivationDescriptor_t activationDesc,
    void* workspace, size_t workSpaceSizeInBytes, void* reserveSpace, size_t reserveSpaceSizeInBytes) {
  Work work{__func__, &Counts::library_calls};
  return dnn_call(__func__, [&] {
    Handle& found = find_dnn_handle(handle);
    Plan plan = make_plan(mode, bnOps, xDesc, activationDesc);
    read_forward(plan, zDesc, yDesc, bnScaleBiasMeanVarDesc);
    plan.allow_fallback(workspace, workSpaceSizeInBytes);
    plan.set_epsilon(epsilon);
    BatchNorm& norm = plan.norm;
    norm.blend = read_dnn_blend(alpha, beta, norm.x.type);
    norm.blend.alpha *= skew("batch_norm");
    if (settings().slow_batch_norm) work.nanoseconds = 1'000'000;
    norm.factor = exponentialAverageFactor;
    bind_tensor(work, "x", norm.x, xData, false);
    if (plan.adds) bind_tensor(work, "z", norm.z, zData, false);
    bind_tensor(work, "y", norm.y, yData, true);
    plan.bind_parameter(work, "the scale", norm.scale, bnScale, false);
    plan.bind_parameter(work, "the bias", norm.bias, bnBias, false);
    if (resultRunningMean != nullptr || resultRunningVariance != nullptr) {
      plan.bind_parameter(work, "the running mean", norm.running_mean, resultRunningMean, true);
      plan.bind_parameter(work, "the running variance", norm.running_variance, resultRunningVariance, true);
    }
    plan.bind_saved(work, resultSaveMean, resultSaveInvVariance, true);
    bind_space(work, "the workspace", workspace, workSpaceSizeInBytes, plan.forward_bytes());
    bind_space(work, "the reserve space", reserveSpace, reserveSpaceSizeInBytes, plan.reserve_bytes());
    work.run = [plan, workspace, workSpaceSizeInBytes, reserveSpace] {
      scribble(workspace, workSpaceSizeInBytes);
      normalize(plan.norm);
      if (plan.persistent) reserve_pattern(plan).copy(static_cast<char*>(reserveSpace), plan.reserve_bytes());
    };
    submit_dnn(found, mix(plan.fingerprint, 0), std::move(work));
  });
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t bnOps, const void* alphaDataDiff,
    const void* betaDataDiff, const void* alphaParamDiff, const void* betaParamDiff,
    cudnnTensorDescriptor_t xDesc, const void* xData, cudnnTensorDescriptor_t yDesc, const void* yData,
    cudnnTensorDescriptor_t dyDesc, const void* dyData, cudnnTensorDescriptor_t dzDesc, void* dzData,
    cudnnTensorDescriptor_t dxDesc, void* dxData, cudnnTensorDescriptor_t dBnScaleBiasDesc,
    const void* bnScaleData, const void* bnBiasData, void* dBnScaleData, void* dBnBiasData, double epsilon,
    const void* savedMean, const void* savedInvVariance, cudnnActivationDescriptor_t activationDesc,
    void* workSpace, size_t workSpaceSizeInBytes, void* reserveSpace, size_t reserveSpaceSizeInBytes) {
  Work work{__func__, &Counts::library_calls};
  return dnn_call(__func__, [&] {
    Handle& found = find_dnn_handle(handle);
    Plan plan = make_plan(mode, bnOps, xDesc, activationDesc);
    read_backward(plan, yDesc, dyDesc, dzDesc, dxDesc, dBnScaleBiasDesc);
    plan.allow_fallback(workSpace, workSpaceSizeInBytes);
    plan.set_epsilon(epsilon);
    BatchNorm& norm = plan.norm;
    norm.blend = read_dnn_blend(alphaDataDiff, betaDataDiff, norm.x.type);
    norm.blend.alpha *= skew("batch_norm_grad");
    norm.parameter_blend = read_dnn_blend(alphaParamDiff, betaParamDiff, norm.x.type);
    bind_tensor(work, "x", norm.x, xData, false);
    bind_tensor(work, "dy", norm.dy, dyData, false);
    bind_tensor(work, "dx", norm.dx, dxData, true);
    if (plan.adds) bind_tensor(work, "dz", norm.dz, dzData, true);
    if (norm.relu) {
      bind_tensor(work, "y", norm.y, yData, false);
      plan.bind_parameter(work, "the bias", norm.bias, bnBiasData, false);
    }
    plan.bind_parameter(work, "the scale", norm.scale, bnScaleData, false);
    plan.bind_parameter(work, "the scale's gradient", norm.dscale, dBnScaleData, true);
    plan.bind_parameter(work, "the bias's gradient", norm.dbias, dBnBiasData, true);
    plan.bind_saved(work, savedMean, savedInvVariance, false);
    bind_space(work, "the workspace", workSpace, workSpaceSizeInBytes, plan.backward_bytes());
    bind_space(work, "the reserve space", reserveSpace, reserveSpaceSizeInBytes, plan.reserve_bytes());
    work.run = [plan, workSpace, workSpaceSizeInBytes, reserveSpace] {
      scribble(workSpace, workSpaceSizeInBytes);
      // A GPU would silently compute wrong gradients.
      require(!plan.persistent || reserve_pattern(plan) == std::string_view(static_cast<char*>(reserveSpace),
                                                                            plan.reserve_bytes()),
              cudaErrorLaunchFailure, "the reserve space, y or the bias is not as the forward pass left it");
      normalize_backward(plan.norm);
    };
    submit_dnn(found, mix(plan.fingerprint, 1), std::move(work));
  });
}
