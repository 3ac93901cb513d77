// The questions about cuDNN's legacy convolution calls.

#include <algorithm>
#include <array>
#include <cmath>

#include "cudnn_common.h"

namespace probe {
namespace {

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

}  // namespace probe
