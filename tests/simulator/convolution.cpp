// cuDNN's legacy convolutions: which algorithm takes which problem, and what it needs and costs.
#include <map>

#include "allocations.h"
#include "dnn.h"

using namespace tachy::simulator;

namespace {

enum class Method { missing, gemm, fft, fft_tiling, winograd, winograd_nonfused };

enum Ability : unsigned {
  kBfloat16 = 1,
  kDouble = 2,
  kDilation = 4,
  kNhwcFilter = 8,  // With float or bfloat16 data, and any dilation.
  kNhwcDouble = 16,
  kNoWorkspace = 32,
  kUnordered = 64,  // Sums with atomics.
};
constexpr unsigned kGeneral = kBfloat16 | kDouble | kDilation | kNhwcFilter;

struct Algorithm {
  Method method;
  unsigned abilities = 0;
  int cost = 0;  // An invented relative run time, from 1 to 7.

  bool has(Ability ability) const { return (abilities & ability) != 0; }
};

// After the API reference's tables for 2-D convolutions, in the order of the enumerations. All take float and
// groups. The real library may accept more.
constexpr Algorithm kForward[] = {
    {Method::gemm, kGeneral | kNoWorkspace, 4},                          // IMPLICIT_GEMM
    {Method::gemm, kBfloat16 | kDouble | kNhwcFilter | kNhwcDouble, 3},  // IMPLICIT_PRECOMP_GEMM
    {Method::gemm, kDouble, 5},                                          // GEMM
    {Method::missing},                                                   // DIRECT
    {Method::fft, 0, 7},
    {Method::fft_tiling, kDouble, 6},
    {Method::winograd, 0, 1},
    {Method::winograd_nonfused, kBfloat16, 2},
};
constexpr Algorithm kBackwardData[] = {
    {Method::gemm, kGeneral | kNoWorkspace | kUnordered, 1},  // ALGO_0
    {Method::gemm, kGeneral, 4},                              // ALGO_1
    {Method::fft, 0, 7},
    {Method::fft_tiling, kDouble, 6},
    {Method::winograd, 0, 2},
    {Method::winograd_nonfused, kBfloat16, 3},
};
constexpr Algorithm kBackwardFilter[] = {
    {Method::gemm, kGeneral | kNoWorkspace | kUnordered, 1},  // ALGO_0
    {Method::gemm, kGeneral, 4},                              // ALGO_1
    {Method::fft, 0, 7},
    {Method::gemm, kBfloat16 | kDouble | kUnordered, 2},  // ALGO_3
    {Method::missing},                                    // WINOGRAD
    {Method::winograd_nonfused, kBfloat16, 3},
    {Method::fft_tiling, kDouble, 6},
};

template <size_t kCount>
Algorithm pick(const Algorithm (&table)[kCount], int number) {
  require(number >= 0 && number < static_cast<int>(kCount), CUDNN_STATUS_BAD_PARAM, "unknown algorithm");
  return table[number];
}

struct Request {
  cudnnHandle_t handle;
  Pass pass;
  int algorithm;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t w;
  cudnnTensorDescriptor_t y;
  cudnnConvolutionDescriptor_t convolution;
};

struct Plan {
  Convolution conv;
  Algorithm algorithm{};
  bool nhwc_filter = false;
  size_t workspace_bytes = 0;
  uint64_t fingerprint = 0;
};

void read_filter(Plan& plan, cudnnFilterDescriptor_t descriptor) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int rank = 0, sizes[CUDNN_DIM_MAX] = {};
  require(descriptor != nullptr &&
              cudnnGetFilterNdDescriptor(descriptor, CUDNN_DIM_MAX, &type, &format, &rank, sizes) == 0 &&
              rank == 4,
          CUDNN_STATUS_BAD_PARAM, "w has a descriptor that is null, unset or not of 4 dimensions");
  require(format != CUDNN_TENSOR_NCHW_VECT_C, CUDNN_STATUS_NOT_SUPPORTED,
          "w has a format that is not simulated");
  const int64_t k = sizes[0], c = sizes[1], r = sizes[2], s = sizes[3];
  const Type element = element_type("w", type);
  plan.nhwc_filter = format == CUDNN_TENSOR_NHWC;
  plan.conv.w = plan.nhwc_filter ? View{nullptr, element, {k, c, r, s}, {r * s * c, 1, s * c, c}}
                                 : View{nullptr, element, {k, c, r, s}, {c * r * s, r * s, s, 1}};
}

void read_convolution(Convolution& conv, cudnnConvolutionDescriptor_t descriptor) {
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t compute{};
  cudnnMathType_t math{};
  require(descriptor != nullptr &&
              cudnnGetConvolution2dDescriptor(descriptor, &conv.pad[0], &conv.pad[1], &conv.stride[0],
                                              &conv.stride[1], &conv.dilation[0], &conv.dilation[1], &mode,
                                              &compute) == 0 &&
              cudnnGetConvolutionGroupCount(descriptor, &conv.groups) == 0 &&
              cudnnGetConvolutionMathType(descriptor, &math) == 0 && conv.stride[0] > 0 && conv.stride[1] > 0,
          CUDNN_STATUS_BAD_PARAM, "the convolution's descriptor is null or unset");
  conv.flips_filter = mode == CUDNN_CONVOLUTION;
  // TF32 is allowed rather than promised, and here every algorithm takes it.
  if (conv.x.type == Type::float32 && math != CUDNN_FMA_MATH) conv.rounding = Rounding::tf32;

  require(conv.w.type == conv.x.type && conv.y.type == conv.x.type, CUDNN_STATUS_BAD_PARAM,
          "x, w and y have different types");
  require(conv.x.size[1] == conv.w.size[1] * conv.groups && conv.w.size[0] % conv.groups == 0,
          CUDNN_STATUS_BAD_PARAM, "the channels of x and w do not fit each other or the groups");
  bool fits = conv.y.size[0] == conv.x.size[0] && conv.y.size[1] == conv.w.size[0];
  for (int i = 0; i < 2; ++i) {
    const int64_t room =
        conv.x.size[2 + i] + 2 * conv.pad[i] - (conv.w.size[2 + i] - 1) * conv.dilation[i] - 1;
    fits = fits && room >= 0 && conv.y.size[2 + i] == room / conv.stride[i] + 1;
  }
  require(fits, CUDNN_STATUS_BAD_PARAM, "y does not have the shape of the convolution's result");
  require(compute == (conv.x.type == Type::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
          CUDNN_STATUS_NOT_SUPPORTED, "the compute type must be double for double data and otherwise float");
}

void need(bool condition, const char* what) {
  require(condition, CUDNN_STATUS_NOT_SUPPORTED, "the algorithm needs", what);
}

void check_fft(const Convolution& conv, Method method) {
  const int64_t r = conv.w.size[2], s = conv.w.size[3];
  const int packed_axes = conv.pass == Pass::backward_filter ? 3 : 2;
  need(is_nchw(conv.x, packed_axes) && is_nchw(conv.y, 2), "packed NCHW images");
  need(r > conv.pad[0] && s > conv.pad[1], "a filter larger than the padding");
  if (method == Method::fft) {
    need(conv.x.size[2] + 2 * conv.pad[0] <= 256 && conv.x.size[3] + 2 * conv.pad[1] <= 256,
         "padded images of at most 256 by 256");
  } else if (conv.pass == Pass::backward_filter) {
    const auto is_line = [&](int flat, int other) {
      return conv.x.size[flat] == 1 && conv.y.size[flat] == 1 && conv.y.size[other] <= 256;
    };
    need(is_line(2, 3) || is_line(3, 2), "images of one row or column of at most 256");
  } else if (r == 1 || s == 1) {
    need(r * s <= 256, "a filter of at most 256 taps");
  } else {
    need(r <= 32 && s <= 32 && conv.x.type != Type::float64, "float data and a filter of at most 32 by 32");
  }
}

void check_support(const Plan& plan) {
  const Convolution& conv = plan.conv;
  const Algorithm& algorithm = plan.algorithm;
  require(algorithm.method != Method::missing &&
              (algorithm.method != Method::winograd || settings().capability < 90),
          CUDNN_STATUS_NOT_SUPPORTED, "the algorithm is not implemented");
  need(conv.x.type != Type::bfloat16 || algorithm.has(kBfloat16), "a type other than bfloat16");
  need(conv.x.type != Type::float64 || algorithm.has(kDouble), "a type other than double");
  if (plan.nhwc_filter) {
    need(algorithm.has(kNhwcFilter), "an NCHW filter");
    need(conv.x.type != Type::float64 || algorithm.has(kNhwcDouble), "an NCHW filter for double data");
    const int packed_axes = conv.pass == Pass::forward ? 4 : 3;
    need(is_nhwc(conv.x, packed_axes) && is_nhwc(conv.y, packed_axes),
         "packed NHWC images for an NHWC filter");
    return;
  }
  need((conv.dilation[0] == 1 && conv.dilation[1] == 1) || algorithm.has(kDilation), "a dilation of 1");
  need(conv.pass == Pass::forward || is_nchw(conv.y, 3), "a packed NCHW dy for an NCHW filter");
  if (algorithm.method == Method::gemm) return;
  need(conv.stride[0] == 1 && conv.stride[1] == 1, "a stride of 1");
  const int64_t r = conv.w.size[2], s = conv.w.size[3];
  switch (algorithm.method) {
    case Method::winograd: need(r == 3 && s == 3, "a 3x3 filter"); break;
    case Method::winograd_nonfused: need(r == s && (r == 3 || r == 5), "a 3x3 or 5x5 filter"); break;
    default: check_fft(conv, algorithm.method);
  }
}

// An invented size, which grows with the problem and differs between algorithms and math types, as the real
// one does.
size_t workspace_bytes(const Plan& plan, int number) {
  if (plan.algorithm.has(kNoWorkspace)) return 0;
  const Convolution& conv = plan.conv;
  const bool transforms_images =
      plan.algorithm.method != Method::gemm && plan.algorithm.method != Method::winograd;
  const int64_t elements = conv.w.count() + (transforms_images ? conv.x.count() + conv.y.count() : 0);
  return elements * size_of(conv.x.type) + 100 * number + (conv.rounding == Rounding::none ? 20 : 1020);
}

Plan make_plan(const Request& request) {
  Plan plan;
  Convolution& conv = plan.conv;
  conv.pass = request.pass;
  conv.x = read_tensor("x", request.x);
  conv.y = read_tensor("y", request.y);
  read_filter(plan, request.w);
  read_convolution(conv, request.convolution);
  plan.algorithm = conv.pass == Pass::forward         ? pick(kForward, request.algorithm)
                   : conv.pass == Pass::backward_data ? pick(kBackwardData, request.algorithm)
                                                      : pick(kBackwardFilter, request.algorithm);
  check_support(plan);
  plan.workspace_bytes = workspace_bytes(plan, request.algorithm);
  plan.fingerprint = fingerprint(fingerprint(fingerprint(0, conv.x), conv.w), conv.y);
  for (const int value : {static_cast<int>(conv.pass), request.algorithm, static_cast<int>(conv.rounding),
                          conv.pad[0], conv.pad[1], conv.stride[0], conv.stride[1], conv.dilation[0],
                          conv.dilation[1], static_cast<int>(conv.flips_filter)}) {
    plan.fingerprint = mix(plan.fingerprint, value);
  }
  return plan;
}

cudnnStatus_t query(const char* name, const Request& request, size_t* bytes) {
  return dnn_query(name, [&] {
    find_dnn_handle(request.handle);
    require(bytes != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "sizeInBytes is null");
    *bytes = make_plan(request).workspace_bytes;
  });
}

struct RunsOfEachPlan : std::map<uint64_t, int64_t> {};

cudnnStatus_t execute(const char* name, const Request& request, const void* alpha, const void* beta,
                      const void* x, const void* w, const void* y, void* workspace, size_t given_bytes) {
  return dnn_call(name, [&] {
    Handle& handle = find_dnn_handle(request.handle);
    Plan plan = make_plan(request);
    Convolution& conv = plan.conv;
    conv.blend = read_dnn_blend(alpha, beta, conv.x.type);
    const Method method = plan.algorithm.method;
    conv.blend.alpha *= skew("convolutions");
    if (method == Method::winograd || method == Method::winograd_nonfused)
      conv.blend.alpha *= skew("winograd");
    Work work{name, &Counts::library_calls};
    bind_tensor(work, "x", conv.x, x, conv.pass == Pass::backward_data);
    bind_tensor(work, "w", conv.w, w, conv.pass == Pass::backward_filter);
    bind_tensor(work, "y", conv.y, y, conv.pass == Pass::forward);
    bind_space(work, "the workspace", workspace, given_bytes, plan.workspace_bytes);
    work.nanoseconds =
        100'000 * (settings().reverse_conv_costs ? 8 - plan.algorithm.cost : plan.algorithm.cost);
    work.run = [plan, workspace, given_bytes, number = request.algorithm] {
      scribble(workspace, given_bytes);
      // Each algorithm sums in an order of its own, and one with atomics in another order every time.
      convolve(plan.conv,
               plan.algorithm.has(kUnordered) ? lasting<RunsOfEachPlan>()[plan.fingerprint]++ : number);
      ++tally().convolutions;
    };
    submit_dnn(handle, plan.fingerprint, std::move(work));
  });
}

}  // namespace

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                      cudnnFilterDescriptor_t wDesc,
                                                      cudnnConvolutionDescriptor_t convDesc,
                                                      cudnnTensorDescriptor_t yDesc,
                                                      cudnnConvolutionFwdAlgo_t algo, size_t* sizeInBytes) {
  return query(__func__, {handle, Pass::forward, algo, xDesc, wDesc, yDesc, convDesc}, sizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc, cudnnConvolutionBwdDataAlgo_t algo,
    size_t* sizeInBytes) {
  return query(__func__, {handle, Pass::backward_data, algo, dxDesc, wDesc, dyDesc, convDesc}, sizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, size_t* sizeInBytes) {
  return query(__func__, {handle, Pass::backward_filter, algo, xDesc, gradDesc, dyDesc, convDesc},
               sizeInBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t xDesc,
                                      const void* x, cudnnFilterDescriptor_t wDesc, const void* w,
                                      cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algo,
                                      void* workSpace, size_t workSpaceSizeInBytes, const void* beta,
                                      cudnnTensorDescriptor_t yDesc, void* y) {
  return execute(__func__, {handle, Pass::forward, algo, xDesc, wDesc, yDesc, convDesc}, alpha, beta, x, w, y,
                 workSpace, workSpaceSizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t wDesc, const void* w,
                                           cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void* workSpace,
                                           size_t workSpaceSizeInBytes, const void* beta,
                                           cudnnTensorDescriptor_t dxDesc, void* dx) {
  return execute(__func__, {handle, Pass::backward_data, algo, dxDesc, wDesc, dyDesc, convDesc}, alpha, beta,
                 dx, w, dy, workSpace, workSpaceSizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t xDesc, const void* x,
                                             cudnnTensorDescriptor_t dyDesc, const void* dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void* workSpace,
                                             size_t workSpaceSizeInBytes, const void* beta,
                                             cudnnFilterDescriptor_t dwDesc, void* dw) {
  return execute(__func__, {handle, Pass::backward_filter, algo, xDesc, dwDesc, dyDesc, convDesc}, alpha,
                 beta, x, dw, dy, workSpace, workSpaceSizeInBytes);
}
