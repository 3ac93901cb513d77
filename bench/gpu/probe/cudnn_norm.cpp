// The questions about cuDNN's legacy batch norm calls.

#include <algorithm>
#include <array>
#include <cmath>

#include "cudnn_common.h"

namespace probe {
namespace {

constexpr double kEpsilon = 1e-5;
constexpr double kFactor = 0.75;
constexpr auto kSpatial = CUDNN_BATCHNORM_SPATIAL;
constexpr auto kPersistent = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;

struct NormSetting {
  Storage storage;
  cudnnBatchNormMode_t mode;
  bool relu;
  Shape shape;
  cudnnNanPropagation_t nan = CUDNN_PROPAGATE_NAN;

  std::string name() const {
    const char* modes[] = {"PER_ACTIVATION", "SPATIAL", "PERSISTENT"};
    return fmt::format("{} {}x{}x{}x{}, {}{}{}", storage.name(), shape.n, shape.c, shape.h, shape.w,
                       modes[mode], relu ? ", ReLU" : "",
                       nan == CUDNN_PROPAGATE_NAN ? "" : ", NOT_PROPAGATE_NAN");
  }
};

/// One layer on the device, beside its statistics in float64. The running mean starts at 0, the variance
/// at 1.
class Norm : NormSetting {
 public:
  Norm(const NormSetting& setting, const Values& x) : NormSetting(setting), x_(storage.put(x, shape)) {
    check(cudnnDeriveBNTensorDescriptor(pd_.get(), xd_.get(), mode), "parameters");
    if (relu) {
      ad_ = make(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
      check(cudnnSetActivationDescriptor(ad_.get(), CUDNN_ACTIVATION_RELU, nan, 0), "activation");
    }
    check(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
              handle(), mode, ops_, xd_.get(), nullptr, xd_.get(), pd_.get(), ad_.get(), &forward_bytes_),
          "query");
    check(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle(), mode, ops_, ad_.get(), xd_.get(),
                                                               &reserve_bytes_),
          "reserve");
    forward_space_ = device_bytes(forward_bytes_);
    reserve_ = device_bytes(reserve_bytes_);
    y_.poison();
    forward();
    normal_ = storage.get(x_, shape);
    each([&](int i, int c) { mean_[c] += normal_[i]; });
    for (double& mean : mean_) mean /= count_;
    each([&](int i, int c) { variance_[c] += std::pow(normal_[i] - mean_[c], 2) / count_; });
    each([&](int i, int c) { normal_[i] = (normal_[i] - mean_[c]) * inverse_deviation(c); });
  }

  Values y() const { return storage.get(y_, shape); }
  Values wanted_y(bool rectified) const {
    Values result = normal_;
    each([&](int i, int c) {
      result[i] = std::max(normal_[i] * gamma_[c] + beta_[c], rectified ? 0 : -HUGE_VAL);
    });
    return result;
  }
  Values dx() {
    check(cudnnGetBatchNormalizationBackwardExWorkspaceSize(handle(), mode, ops_, xd_.get(), xd_.get(),
                                                            xd_.get(), nullptr, xd_.get(), pd_.get(),
                                                            ad_.get(), &backward_bytes_),
          "backward query");
    backward_space_ = device_bytes(backward_bytes_);
    dx_.poison();
    backward();
    return storage.get(dx_, shape);
  }

  std::string gradients() {
    const Values got = dx();
    // The mask is the device's own, since rounding may put an output on either side of 0.
    const Values out = y();
    Values g = storage.get(dy_, shape), dscale(shape.c), dbias(shape.c);
    each([&](int i, int c) {
      if (relu && out[i] <= 0) g[i] = 0;
      dscale[c] += g[i] * normal_[i];
      dbias[c] += g[i];
    });
    each([&](int i, int c) {
      g[i] = gamma_[c] * inverse_deviation(c) * (g[i] - (dbias[c] + normal_[i] * dscale[c]) / count_);
    });
    return fmt::format("{:.1e}, {:.1e}, {:.1e}", error_of(got, g), error_of(dscale_.read(), dscale),
                       error_of(dbias_.read(), dbias));
  }
  std::string running_variance() const {
    return distances(running_variance_, [&](int c, bool other) {
      return 1 - kFactor + kFactor * variance_[c] * count_ / (other ? count_ : count_ - 1);
    });
  }
  std::string saved() const {
    return distances(saved_inverse_,
                     [&](int c, bool other) { return std::pow(inverse_deviation(c), other ? 2 : 1); });
  }
  /// Given the batch's own statistics, inference should agree with training before the ReLU.
  std::string inference() const {
    const Buffer mean(mean_), variance(variance_), out(normal_, storage.type);
    out.poison();
    check(cudnnBatchNormalizationForwardInference(handle(), mode, &kOne, &kZero, xd_.get(), x_.data(),
                                                  xd_.get(), out.data(), pd_.get(), scale_.data(),
                                                  bias_.data(), mean.data(), variance.data(), kEpsilon),
          "run");
    return fmt::format("{:.1e}", error_of(storage.get(out, shape), wanted_y(false)));
  }
  std::string captured() {
    dx();
    const auto step = [&] {
      forward();
      backward();
    };
    return replayed(step, {y_, dx_, dscale_, dbias_});
  }

 private:
  void forward() const {
    check(cudnnBatchNormalizationForwardTrainingEx(
              handle(), mode, ops_, &kOne, &kZero, xd_.get(), x_.data(), nullptr, nullptr, xd_.get(),
              y_.data(), pd_.get(), scale_.data(), bias_.data(), kFactor, running_mean_.data(),
              running_variance_.data(), kEpsilon, saved_mean_.data(), saved_inverse_.data(), ad_.get(),
              forward_space_.get(), forward_bytes_, reserve_.get(), reserve_bytes_),
          "forward");
  }
  void backward() const {
    check(
        cudnnBatchNormalizationBackwardEx(
            handle(), mode, ops_, &kOne, &kZero, &kOne, &kZero, xd_.get(), x_.data(), xd_.get(), y_.data(),
            xd_.get(), dy_.data(), nullptr, nullptr, xd_.get(), dx_.data(), pd_.get(), scale_.data(),
            bias_.data(), dscale_.data(), dbias_.data(), kEpsilon, saved_mean_.data(), saved_inverse_.data(),
            ad_.get(), backward_space_.get(), backward_bytes_, reserve_.get(), reserve_bytes_),
        "backward");
  }
  template <class Visit>
  void each(Visit visit) const {
    for (int i = 0; i < shape.size(); ++i) visit(i, shape.channel_of(i));
  }
  double inverse_deviation(int c) const { return 1 / std::sqrt(variance_[c] + kEpsilon); }
  /// The error of a statistic under each of two readings.
  std::string distances(const Buffer& got, const std::function<double(int, bool)>& reading) const {
    Values first(shape.c), second(shape.c);
    for (int c = 0; c < shape.c; ++c) first[c] = reading(c, false), second[c] = reading(c, true);
    return fmt::format("{:.1e}, {:.1e}", error_of(got.read(), first), error_of(got.read(), second));
  }

  cudnnBatchNormOps_t ops_ = relu ? CUDNN_BATCHNORM_OPS_BN_ACTIVATION : CUDNN_BATCHNORM_OPS_BN;
  std::shared_ptr<cudnnTensorStruct> xd_ = storage.describe(shape);
  std::shared_ptr<cudnnTensorStruct> pd_ = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnActivationStruct> ad_;
  double count_ = shape.n * shape.h * shape.w;
  Values mean_ = Values(shape.c), variance_ = Values(shape.c), normal_ = Values(shape.size());
  Buffer x_, y_{normal_, storage.type}, dx_{normal_, storage.type}, dy_{noise(shape.size(), 2), storage.type};
  Buffer scale_{noise(shape.c, 3)}, bias_{noise(shape.c, 4)}, dscale_{mean_}, dbias_{mean_};
  Buffer running_mean_{mean_}, running_variance_{Values(shape.c, 1)}, saved_mean_{mean_},
      saved_inverse_{mean_};
  Values gamma_ = scale_.read(), beta_ = bias_.read();
  size_t forward_bytes_ = 0, backward_bytes_ = 0, reserve_bytes_ = 0;
  std::shared_ptr<void> forward_space_, backward_space_, reserve_;
};

/// Plain and fused layers. Half is a control, to tell a refused type from a refused call.
std::vector<NormSetting> norm_settings(Shape shape) {
  std::vector<NormSetting> settings;
  for (const auto mode : {kSpatial, kPersistent}) {
    for (const auto format : {kNchw, kNhwc}) settings.push_back({{CUDA_R_32F, format}, mode, false, shape});
    settings.push_back({{CUDA_R_16BF, kNhwc}, mode, false, shape});
    for (const auto type : {CUDA_R_32F, CUDA_R_16BF}) settings.push_back({{type, kNhwc}, mode, true, shape});
  }
  settings.push_back({{CUDA_R_16F, kNhwc}, kPersistent, true, shape});
  return settings;
}

std::string count_nans(const Values& values, Shape shape) {
  int inside = 0, outside = 0;
  for (int i = 0; i < shape.size(); ++i)
    (shape.channel_of(i) == 0 ? inside : outside) += std::isnan(values[i]);
  return fmt::format("{} of {} (first {:.4g}), {} elsewhere", inside, shape.size() / shape.c, values[0],
                     outside);
}

}  // namespace

void batch_norm() {
  std::vector<NormSetting> settings = norm_settings({6, 32, 4, 4});
  for (const Shape many : {Shape{70'000, 8, 1, 1}, Shape{70'000, 4, 2, 2}}) {
    settings.push_back({{CUDA_R_32F, kNchw}, kSpatial, false, many});
    settings.push_back({{CUDA_R_32F, kNhwc}, kPersistent, false, many});
  }
  settings.push_back({{CUDA_R_32F, kNchw}, CUDNN_BATCHNORM_PER_ACTIVATION, false, {70'000, 8, 1, 1}});
  print_head(
      fmt::format("cuDNN {}, batch norm through the Ex calls. {}", cudnnGetVersion(), kErrors),
      {"layer", "y", "running variance as unbiased, as biased", "saved value as 1/deviation, as 1/variance",
       "dx, dscale, dbias", "inference", "both passes captured"});
  for (const NormSetting& setting : settings) {
    Cells row(7);
    row[0] = setting.name();
    row[1] = attempt([&] {
      Norm norm(setting, noise(setting.shape.size(), 1));
      const double error = error_of(norm.y(), norm.wanted_y(setting.relu));
      row[2] = norm.running_variance();
      row[3] = norm.saved();
      row[4] = attempt([&] { return norm.gradients(); });
      row[5] = attempt([&] { return norm.inference(); });
      row[6] = attempt([&] { return norm.captured(); });
      return fmt::format("{:.1e}", error);
    });
    print_row(row);
  }
}

void batch_norm_edges() {
  constexpr Shape kShape{6, 32, 4, 4};
  std::vector<NormSetting> settings = norm_settings(kShape);
  for (const auto type : {CUDA_R_32F, CUDA_R_16BF}) {
    settings.push_back({{type, kNhwc}, kPersistent, true, kShape, CUDNN_NOT_PROPAGATE_NAN});
  }
  print_head(
      fmt::format(
          "cuDNN {}, batch norm. First every channel repeats 9999, 10000, 10001, which 16 bits round to "
          "one value, for the reference too. Then channel 0 of random data has one NaN. {}",
          cudnnGetVersion(), kErrors),
      {"layer", "near 10000: y; dx, dscale, dbias", "NaNs in channel 0 of y", "NaNs in channel 0 of dx"});
  Values far(kShape.size()), spoilt = noise(kShape.size(), 1);
  for (int i = 0; i < kShape.size(); ++i) far[i] = 9999 + i / (kShape.size() / kShape.n) % 3;
  spoilt[0] = NAN;
  for (const NormSetting& setting : settings) {
    const auto near_10000 = [&] {
      Norm norm(setting, far);
      const double error = error_of(norm.y(), norm.wanted_y(setting.relu));
      return fmt::format("{:.1e}; {}", error, attempt([&] { return norm.gradients(); }));
    };
    print_row({setting.name(), attempt(near_10000),
               attempt([&] { return count_nans(Norm(setting, spoilt).y(), kShape); }),
               attempt([&] { return count_nans(Norm(setting, spoilt).dx(), kShape); })});
  }
}

}  // namespace probe
