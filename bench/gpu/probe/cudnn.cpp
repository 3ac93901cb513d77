// The questions about cuDNN's legacy convolution and batch norm calls.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "probe.h"

namespace probe {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr auto kNchw = CUDNN_TENSOR_NCHW;
constexpr auto kNhwc = CUDNN_TENSOR_NHWC;
constexpr const char* kErrors = "An error is the largest difference from float64 over the largest magnitude.";

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::string_view name = cudnnGetErrorString(status);
  if (name.starts_with("CUDNN_STATUS_")) name.remove_prefix(13);
  char reason[100] = {};
  cudnnGetLastErrorString(reason, sizeof(reason) - 1);
  const bool plain = name.starts_with("NOT_SUPPORTED") || reason[0] == 0;
  throw std::runtime_error(fmt::format("{}: {}{}", what, name, plain ? "" : fmt::format(" ({})", reason)));
}

cudnnHandle_t handle() {
  static cudnnHandle_t made = nullptr;
  if (made == nullptr) {
    check(cudnnCreate(&made), "handle");
    check(cudnnSetStream(made, stream()), "stream");
  }
  return made;
}

struct Shape {
  int n, c, h, w;
  int size() const { return n * c * h * w; }
  int channel_of(int index) const { return index / (h * w) % c; }
};

/// How tensors lie on the device. On the host they are NCHW.
struct Storage {
  cudaDataType type;
  cudnnTensorFormat_t format;

  std::string name() const {
    const char* number = type == CUDA_R_32F ? "float" : type == CUDA_R_16F ? "half" : "bfloat16";
    return fmt::format("{} {}", number, format == kNchw ? "NCHW" : "NHWC");
  }
  cudnnDataType_t data_type() const {
    return type == CUDA_R_32F ? CUDNN_DATA_FLOAT : type == CUDA_R_16F ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  }
  std::shared_ptr<cudnnTensorStruct> describe(Shape s) const {
    auto tensor = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check(cudnnSetTensor4dDescriptor(tensor.get(), format, data_type(), s.n, s.c, s.h, s.w), "tensor");
    return tensor;
  }
  Buffer put(const Values& values, Shape s) const { return Buffer(transposed(values, s.c, s.h * s.w), type); }
  Values get(const Buffer& buffer, Shape s) const { return transposed(buffer.read(), s.h * s.w, s.c); }
  Values transposed(const Values& values, size_t rows, size_t columns) const {
    if (format == kNchw) return values;
    Values result(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t within = i % (rows * columns);
      result[i - within + within % columns * rows + within / columns] = values[i];
    }
    return result;
  }
};

// Convolution

enum Pass { kForward, kData, kFilter };
constexpr const char* kPasses[] = {"forward", "backward data", "backward filter"};
constexpr const char* kMaths[] = {"DEFAULT_MATH", "TENSOR_OP_MATH", "ALLOW_CONVERSION", "FMA_MATH"};
/// For each pass, in the order of its enumeration.
constexpr const char* kAlgorithms[3][9] = {
    {"IMPLICIT_GEMM", "IMPLICIT_PRECOMP_GEMM", "GEMM", "DIRECT", "FFT", "FFT_TILING", "WINOGRAD",
     "WINOGRAD_NONFUSED"},
    {"ALGO_0", "ALGO_1", "FFT", "FFT_TILING", "WINOGRAD", "WINOGRAD_NONFUSED"},
    {"ALGO_0", "ALGO_1", "FFT", "ALGO_3", "WINOGRAD", "WINOGRAD_NONFUSED", "FFT_TILING"}};
constexpr Shape kX{8, 32, 16, 16};
constexpr Shape kW{64, kX.c, 3, 3};
constexpr Shape kY{kX.n, kW.n, kX.h, kX.w};
constexpr Shape kOutputs[] = {kY, kX, kW};

/// The output of each pass, for a padding of 1.
std::array<Values, 3> convolve(const Values& x, const Values& w, const Values& dy) {
  std::array<Values, 3> out{Values(kY.size()), Values(kX.size()), Values(kW.size())};
  for (int o = 0; o < kY.size(); ++o) {
    const int image = o / (kY.c * kY.h * kY.w);
    for (int tap = 0; tap < 9; ++tap) {
      const int row = o / kY.w % kY.h + tap / 3 - 1;
      const int column = o % kY.w + tap % 3 - 1;
      if (row < 0 || row >= kX.h || column < 0 || column >= kX.w) continue;
      for (int c = 0; c < kX.c; ++c) {
        const int i = ((image * kX.c + c) * kX.h + row) * kX.w + column;
        const int f = (kY.channel_of(o) * kX.c + c) * 9 + tap;
        out[kForward][o] += x[i] * w[f];
        out[kData][i] += dy[o] * w[f];
        out[kFilter][f] += dy[o] * x[i];
      }
    }
  }
  return out;
}

class Convolution {
 public:
  explicit Convolution(Storage storage) : storage_(storage) {
    check(cudnnSetFilter4dDescriptor(wd_.get(), storage.data_type(), storage.format, kW.n, kW.c, 3, 3),
          "filter");
    check(cudnnSetConvolution2dDescriptor(cd_.get(), 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT),
          "convolution");
  }

  std::string accuracy(Pass pass, int algorithm, cudnnMathType_t math) {
    const auto work = prepare(pass, algorithm, math);
    out_[pass].poison();
    work();
    if (wanted_[0].empty())
      wanted_ = convolve(storage_.get(x_, kX), storage_.get(w_, kW), storage_.get(dy_, kY));
    const double error = error_of(storage_.get(out_[pass], kOutputs[pass]), wanted_[pass]);
    return fmt::format("{:.1e}, {} KiB", error, (bytes_ + 1023) / 1024);
  }

  std::string captured(Pass pass, int algorithm, cudnnMathType_t math) {
    return replayed(prepare(pass, algorithm, math), {out_[pass]});
  }

  /// By algorithm, the good entries that Find (timed) or Get_v7 returns with FMA_MATH set.
  Cells ranking(Pass pass, bool timed) {
    Cells cells(std::size(kAlgorithms[pass]));
    const auto ask = [&]<class Entry>(Entry, auto call, auto* first, auto* second, auto* result) {
      std::vector<Entry> entries(64);
      int count = 0;
      check(cudnnSetConvolutionMathType(cd_.get(), CUDNN_FMA_MATH), "math");
      check(call(handle(), first, second, cd_.get(), result, entries.size(), &count, entries.data()),
            "search");
      for (int rank = 0; rank < count; ++rank) {
        const Entry& entry = entries[rank];
        if (entry.status != CUDNN_STATUS_SUCCESS) continue;
        std::string& cell = cells.at(entry.algo);
        cell += fmt::format("{}no. {}, {}, {}", cell.empty() ? "" : "; ", rank + 1, kMaths[entry.mathType],
                            attempt([&] { return accuracy(pass, entry.algo, entry.mathType); }));
      }
    };
    const std::string failure = attempt([&] {
      if (pass == kForward) {
        ask(cudnnConvolutionFwdAlgoPerf_t{},
            timed ? cudnnFindConvolutionForwardAlgorithm : cudnnGetConvolutionForwardAlgorithm_v7, xd_.get(),
            wd_.get(), yd_.get());
      } else if (pass == kData) {
        ask(cudnnConvolutionBwdDataAlgoPerf_t{},
            timed ? cudnnFindConvolutionBackwardDataAlgorithm : cudnnGetConvolutionBackwardDataAlgorithm_v7,
            wd_.get(), yd_.get(), xd_.get());
      } else {
        ask(cudnnConvolutionBwdFilterAlgoPerf_t{},
            timed ? cudnnFindConvolutionBackwardFilterAlgorithm
                  : cudnnGetConvolutionBackwardFilterAlgorithm_v7,
            xd_.get(), yd_.get(), wd_.get());
      }
      return "";
    });
    return failure.empty() ? cells : Cells(cells.size(), failure);
  }

 private:
  /// Allocates the workspace and returns the call alone, which a graph can hold.
  std::function<void()> prepare(Pass pass, int algorithm, cudnnMathType_t math) {
    check(cudnnSetConvolutionMathType(cd_.get(), math), "math");
    const auto bind = [&](auto query, auto run, auto named, auto* ad, void* a, auto* bd, void* b, auto* od) {
      check(query(handle(), ad, bd, cd_.get(), od, named, &bytes_), "query");
      return std::function<void()>([=, this, space = device_bytes(bytes_), bytes = bytes_] {
        check(run(handle(), &kOne, ad, a, bd, b, cd_.get(), named, space.get(), bytes, &kZero, od,
                  out_[pass].data()),
              "run");
      });
    };
    if (pass == kForward) {
      return bind(cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward,
                  cudnnConvolutionFwdAlgo_t(algorithm), xd_.get(), x_.data(), wd_.get(), w_.data(),
                  yd_.get());
    }
    if (pass == kData) {
      return bind(cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData,
                  cudnnConvolutionBwdDataAlgo_t(algorithm), wd_.get(), w_.data(), yd_.get(), dy_.data(),
                  xd_.get());
    }
    return bind(cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter,
                cudnnConvolutionBwdFilterAlgo_t(algorithm), xd_.get(), x_.data(), yd_.get(), dy_.data(),
                wd_.get());
  }
  Buffer random(Shape shape, unsigned seed) const { return Buffer(noise(shape.size(), seed), storage_.type); }

  Storage storage_;
  std::shared_ptr<cudnnTensorStruct> xd_ = storage_.describe(kX), yd_ = storage_.describe(kY);
  std::shared_ptr<cudnnFilterStruct> wd_ = make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> cd_ =
      make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  Buffer x_ = random(kX, 1), w_ = random(kW, 2), dy_ = random(kY, 3);
  std::array<Buffer, 3> out_{random(kY, 4), random(kX, 5), random(kW, 6)};
  std::array<Values, 3> wanted_;
  size_t bytes_ = 0;
};

std::string caption(const char* subject) {
  return fmt::format("cuDNN {}, {} images of {}x{}, {} to {} channels, 3x3. {} {}", cudnnGetVersion(), kX.n,
                     kX.h, kX.w, kX.c, kY.c, subject, kErrors);
}

/// A row for each algorithm, or only for Winograd's and one to compare them with; a column for each setting.
void tabulate(const char* subject, bool all, decltype(&Convolution::accuracy) cell,
              const std::vector<std::pair<Storage, cudnnMathType_t>>& settings) {
  Cells titles{"pass", "algorithm"};
  std::vector<Convolution> convolutions;
  for (const auto& [storage, math] : settings) {
    titles.push_back(fmt::format("{}, {}", storage.name(), kMaths[math]));
    convolutions.emplace_back(storage);
  }
  print_head(caption(subject), titles);
  for (const Pass pass : {kForward, kData, kFilter}) {
    for (int algorithm = 0; kAlgorithms[pass][algorithm] != nullptr; ++algorithm) {
      Cells row{kPasses[pass], kAlgorithms[pass][algorithm]};
      if (!all && algorithm != 1 && !row[1].starts_with("WINOGRAD")) continue;
      for (size_t i = 0; i < settings.size(); ++i) {
        row.push_back(attempt([&] { return (convolutions[i].*cell)(pass, algorithm, settings[i].second); }));
      }
      print_row(row);
    }
  }
}

// Batch norm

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

void winograd() {
  const Storage nchw{CUDA_R_32F, kNchw}, nhwc{CUDA_R_32F, kNhwc};
  tabulate("Error and workspace.", false, &Convolution::accuracy,
           {{nchw, CUDNN_FMA_MATH},
            {nchw, CUDNN_DEFAULT_MATH},
            {nhwc, CUDNN_FMA_MATH},
            {nhwc, CUDNN_DEFAULT_MATH}});
}

void bfloat16() {
  const Storage nchw{CUDA_R_16BF, kNchw}, nhwc{CUDA_R_16BF, kNhwc};
  tabulate("Error and workspace, summing in float.", true, &Convolution::accuracy,
           {{nchw, CUDNN_DEFAULT_MATH},
            {nchw, CUDNN_TENSOR_OP_MATH},
            {nhwc, CUDNN_DEFAULT_MATH},
            {nhwc, CUDNN_TENSOR_OP_MATH}});
}

void capture() {
  tabulate("Three replays of a graph against the eager call.", true, &Convolution::captured,
           {{{CUDA_R_32F, kNchw}, CUDNN_FMA_MATH},
            {{CUDA_R_32F, kNchw}, CUDNN_DEFAULT_MATH},
            {{CUDA_R_16BF, kNhwc}, CUDNN_TENSOR_OP_MATH}});
}

void find() {
  Convolution convolution({CUDA_R_32F, kNchw});
  print_head(caption("Float NCHW with FMA_MATH set: each good entry's rank and math type, then its error and "
                     "workspace when run with that type."),
             {"pass", "algorithm", "Find", "Get_v7", "run with FMA_MATH"});
  for (const Pass pass : {kForward, kData, kFilter}) {
    const Cells timed = convolution.ranking(pass, true), guessed = convolution.ranking(pass, false);
    for (int i = 0; kAlgorithms[pass][i] != nullptr; ++i) {
      print_row({kPasses[pass], kAlgorithms[pass][i], timed[i], guessed[i],
                 attempt([&] { return convolution.accuracy(pass, i, CUDNN_FMA_MATH); })});
    }
  }
}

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
