#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>

#include "gpu.h"

using namespace tachy::simulator;

namespace {

constexpr float kOne = 1, kZero = 0;

void check_near(const Floats& actual, const Floats& expected) {
  for (size_t i = 0; i < expected.size(); ++i) CHECK(actual[i] == doctest::Approx(expected[i]).epsilon(1e-4));
}

Floats noise(size_t count) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i * i + count));
  return values;
}

double dot(const Floats& a, const Floats& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

struct Dnn : Gpu {
  Dnn() {
    cudnnCreate(&handle);
    cudnnSetStream(handle, stream);
    for (auto* tensor : {&x, &y}) REQUIRE(cudnnCreateTensorDescriptor(tensor) == 0);
    cudnnCreateFilterDescriptor(&w);
    cudnnCreateConvolutionDescriptor(&conv);
  }
  ~Dnn() {
    for (auto* tensor : {x, y}) cudnnDestroyTensorDescriptor(tensor);
    cudnnDestroyFilterDescriptor(w);
    cudnnDestroyConvolutionDescriptor(conv);
    cudnnDestroy(handle);
  }

  struct Shape {
    int n, c, side, k, filter, pad = 0, stride = 1, dilation = 1, groups = 1;
  };
  void describe(Shape s, cudnnTensorFormat_t format = CUDNN_TENSOR_NCHW) {
    cudnnSetTensor4dDescriptor(x, format, CUDNN_DATA_FLOAT, s.n, s.c, s.side, s.side);
    cudnnSetFilter4dDescriptor(w, CUDNN_DATA_FLOAT, format, s.k, s.c / s.groups, s.filter, s.filter);
    cudnnSetConvolution2dDescriptor(conv, s.pad, s.pad, s.stride, s.stride, s.dilation, s.dilation,
                                    CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    cudnnSetConvolutionGroupCount(conv, s.groups);
    cudnnSetConvolutionMathType(conv, CUDNN_FMA_MATH);
    int n = 0, c = 0, height = 0, width = 0;
    REQUIRE(cudnnGetConvolution2dForwardOutputDim(conv, x, w, &n, &c, &height, &width) == 0);
    cudnnSetTensor4dDescriptor(y, format, CUDNN_DATA_FLOAT, n, c, height, width);
  }
  cudnnStatus_t forward(const float* input, const float* filter, float* output, int algorithm = 0) const {
    return cudnnConvolutionForward(handle, &kOne, x, input, w, filter, conv,
                                   cudnnConvolutionFwdAlgo_t(algorithm), nullptr, 0, &kZero, y, output);
  }
  // The digits of the forward algorithms that take the problem.
  std::string forward_algorithms() const {
    std::string digits;
    for (size_t i = 0, bytes = 0; i < CUDNN_CONVOLUTION_FWD_ALGO_COUNT; ++i) {
      const auto algorithm = cudnnConvolutionFwdAlgo_t(i);
      if (cudnnGetConvolutionForwardWorkspaceSize(handle, x, w, conv, y, algorithm, &bytes) != 0) continue;
      digits += std::to_string(i);
    }
    return digits;
  }

  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t x = nullptr, y = nullptr;
  cudnnFilterDescriptor_t w = nullptr;
  cudnnConvolutionDescriptor_t conv = nullptr;
};

}  // namespace

TEST_CASE_FIXTURE(Gpu, "cuBLAS multiplies column-major matrices") {
  cublasHandle_t blas = nullptr;
  REQUIRE(cublasCreate(&blas) == 0);
  cublasSetWorkspace(blas, make(64), 256);
  cublasSetStream(blas, stream);
  float *a = upload({1, 2, 3, 4, 5, 6}), *b = upload({1, 10, 100, 1 + 0x1p-12}), *c = make(2);
  const auto gemm = [&](cublasOperation_t op, int lda, const float* right, cublasComputeType_t compute) {
    return cublasGemmEx(blas, op, CUBLAS_OP_N, 2, 1, 3, &kOne, a, CUDA_R_32F, lda, right, CUDA_R_32F, 3,
                        &kZero, c, CUDA_R_32F, 2, compute, CUBLAS_GEMM_DEFAULT);
  };
  CHECK(gemm(CUBLAS_OP_N, 2, b, CUBLAS_COMPUTE_32F) == 0);
  CHECK(download(c, 2) == Floats{531, 642});
  CHECK(gemm(CUBLAS_OP_T, 3, b + 1, CUBLAS_COMPUTE_32F) == 0);
  CHECK(download(c, 2)[0] == 213 + 0x3p-12);
  CHECK(gemm(CUBLAS_OP_T, 3, b + 1, CUBLAS_COMPUTE_32F_FAST_TF32) == 0);
  CHECK(download(c, 2) == Floats{213, 546});
  CHECK(cublasGemmStridedBatchedEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &kOne, a, CUDA_R_32F, 1, 3, b,
                                   CUDA_R_32F, 2, 0, &kOne, c, CUDA_R_32F, 1, 1, 2, CUBLAS_COMPUTE_32F,
                                   CUBLAS_GEMM_DEFAULT) == 0);
  CHECK(download(c, 2) == Floats{213 + 21, 546 + 54});
  // As bfloat16, the floats 1 and 2 are (0, 1) and (0, 2), and 1 and 10 are (0, 1) and (0, 10).
  CHECK(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 4, &kOne, a, CUDA_R_16BF, 1, b, CUDA_R_16BF, 4,
                     &kZero, c, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == 0);
  CHECK(download(c, 1)[0] == 21);
  // 1 * 1 + 3 * 100 lies halfway between two bfloat16 values, and goes to the even one.
  cudaMemsetAsync(c, 0, 8, stream);
  CHECK(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 4, &kOne, upload({1, 3}), CUDA_R_16BF, 1,
                     upload({1, 100}), CUDA_R_16BF, 4, &kZero, reinterpret_cast<char*>(c) + 2, CUDA_R_16BF, 1,
                     CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == 0);
  CHECK(download(c, 1)[0] == 300);
  // As a double, the floats (0, 2) are 2, and (0, 2.5) are 8.
  const double two = 2, zero = 0;
  const float* factor = upload({0, 2});
  CHECK(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &two, factor, CUDA_R_64F, 1, factor, CUDA_R_64F,
                     1, &zero, c, CUDA_R_64F, 1, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT) == 0);
  CHECK(download(c, 2) == Floats{0, 2.5});

  CHECK(gemm(CUBLAS_OP_T, 2, b, CUBLAS_COMPUTE_32F) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(gemm(CUBLAS_OP_N, 2, b, CUBLAS_COMPUTE_64F) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(gemm(CUBLAS_OP_N, 2, b + 2, CUBLAS_COMPUTE_32F) == CUBLAS_STATUS_EXECUTION_FAILED);
  begin_capture();
  CHECK(gemm(CUBLAS_OP_N, 2, b, CUBLAS_COMPUTE_32F) != 0);
  CHECK(refused_for("without a workspace"));
  drop_capture();
  CHECK(cublasDestroy(blas) == 0);
}

TEST_CASE_FIXTURE(Gpu, "cuBLASLt applies its epilogue and holds the caller to its preferences") {
  cublasLtHandle_t lt = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t square = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtCreate(&lt);
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 2, 2, 2);
  cublasLtMatmulPreferenceCreate(&preference);
  float *a = upload({1, 2, 3, 4, 5}), *c = upload({0, 0, 100, NAN}), *bias = upload({-10, 1}), *d = make(4);
  float* workspace = make(64);
  const auto epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
  const size_t allowed = 256;
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof(epilogue));
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof(bias));
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &allowed, 8);
  cublasLtMatmulHeuristicResult_t result{};
  int found = 0;
  REQUIRE(cublasLtMatmulAlgoGetHeuristic(lt, operation, square, square, square, square, preference, 1,
                                         &result, &found) == 0);
  REQUIRE(found == 1);
  const auto matmul = [&](const float* left, size_t bytes) {
    return cublasLtMatmul(lt, operation, &kOne, left, square, a, square, &kOne, c, square, d, square,
                          &result.algo, workspace, bytes, stream);
  };
  CHECK(matmul(a, allowed) == 0);
  CHECK(std::isnan(download(d, 4)[3]));
  settings().relu_drops_nan = true;
  CHECK(matmul(a, allowed) == 0);
  CHECK(download(d, 4) == Floats{0, 11, 105, 0});
  CHECK(matmul(a + 1, allowed) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(matmul(a, allowed - 1) == CUBLAS_STATUS_INVALID_VALUE);
  cublasLtMatmulPreferenceDestroy(preference);
  cublasLtMatrixLayoutDestroy(square);
  cublasLtMatmulDescDestroy(operation);
  cublasLtDestroy(lt);
}

TEST_CASE_FIXTURE(Dnn, "a convolution matches hand arithmetic") {
  float *input = upload({1, 2, 3, 4, 5, 6, 7, 8, 9}), *filter = upload({1, 10, 100, 1000, 0, 0, 0, 2}),
        *output = make(4);
  const auto result = [&](size_t count) {
    REQUIRE(forward(input, filter, output) == 0);
    return download(output, count);
  };
  describe({.n = 1, .c = 1, .side = 3, .k = 1, .filter = 2, .pad = 1, .stride = 2});
  CHECK(result(4) == Floats{1000, 3200, 7040, 9865});
  describe({.n = 1, .c = 1, .side = 3, .k = 1, .filter = 2, .dilation = 2});
  CHECK(result(1) == Floats{9731});
  const Shape grouped{.n = 1, .c = 2, .side = 2, .k = 2, .filter = 2, .groups = 2};
  describe(grouped);
  CHECK(result(2) == Floats{4321, 16});
  describe(grouped, CUDNN_TENSOR_NHWC);
  CHECK(result(2) == Floats{7531, 16});
  describe({.n = 1, .c = 2, .side = 2, .k = 1, .filter = 2}, CUDNN_TENSOR_NHWC);
  CHECK(result(1) == Floats{4337});

  describe({.n = 1, .c = 1, .side = 1, .k = 1, .filter = 1});
  input = upload({1 + 0x1p-12});
  CHECK(result(1)[0] > 1);
  cudnnSetConvolutionMathType(conv, CUDNN_DEFAULT_MATH);
  CHECK(result(1)[0] == 1);
}

TEST_CASE_FIXTURE(Dnn, "the backward passes are the forward one's transposes, and only some repeat exactly") {
  constexpr size_t kInputs = 2 * 4 * 13 * 13, kWeights = 6 * 2 * 3 * 3, kOutputs = 2 * 6 * 7 * 7;
  const Floats xs = noise(kInputs), ws = noise(kWeights), dys = noise(kOutputs);
  float *input = upload(xs), *filter = upload(ws), *dy = upload(dys), *out = make(kInputs),
        *space = make(1024);
  for (const auto format : {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC}) {
    describe(
        {.n = 2, .c = 4, .side = 13, .k = 6, .filter = 3, .pad = 2, .stride = 2, .dilation = 2, .groups = 2},
        format);
    REQUIRE(forward(input, filter, out) == 0);
    const auto expected = doctest::Approx(dot(download(out, kOutputs), dys)).epsilon(1e-4);
    for (const int algorithm : {0, 1}) {
      const auto dx = [&] {
        cudnnConvolutionBackwardData(handle, &kOne, w, filter, y, dy, conv,
                                     cudnnConvolutionBwdDataAlgo_t(algorithm), space, 4096, &kZero, x, out);
        return download(out, kInputs);
      };
      const auto dw = [&] {
        cudnnConvolutionBackwardFilter(handle, &kOne, x, input, y, dy, conv,
                                       cudnnConvolutionBwdFilterAlgo_t(algorithm), space, 4096, &kZero, w,
                                       out);
        return download(out, kWeights);
      };
      CHECK(dot(dx(), xs) == expected);
      CHECK(dot(dw(), ws) == expected);
      CHECK((dx() == dx()) == (algorithm == 1));
      CHECK((dw() == dw()) == (algorithm == 1));
    }
  }
}

TEST_CASE_FIXTURE(Dnn, "convolution algorithms refuse what they do not take") {
  describe({.n = 1, .c = 1, .side = 5, .k = 1, .filter = 3, .stride = 2});
  CHECK(forward_algorithms() == "012");
  describe({.n = 1, .c = 1, .side = 5, .k = 1, .filter = 3, .dilation = 2});
  CHECK(forward_algorithms() == "0");
  describe({.n = 1, .c = 2, .side = 5, .k = 2, .filter = 3}, CUDNN_TENSOR_NHWC);
  CHECK(forward_algorithms() == "01");
  describe({.n = 1, .c = 1, .side = 5, .k = 1, .filter = 5});
  CHECK(forward_algorithms() == "012457");
  describe({.n = 1, .c = 1, .side = 3, .k = 1, .filter = 3});
  CHECK(forward_algorithms() == "012457");
  tachy::simulator::settings().capability = 80;
  CHECK(forward_algorithms() == "0124567");

  float *input = make(10), *output = make(2);
  CHECK(forward(input, input, output, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD) == CUDNN_STATUS_BAD_PARAM);
  CHECK(forward(input + 1, input, output) == CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  for (const bool warm : {false, true}) {
    begin_capture();
    CHECK((forward(input, input, output) == 0) == warm);
    CHECK((drop_capture() == cudaSuccess) == warm);
    CHECK(forward(input, input, output) == 0);
  }
  cudnnSetTensor4dDescriptor(y, CUDNN_TENSOR_NCHW, CUDNN_DATA_DOUBLE, 1, 1, 1, 1);
  CHECK(forward(input, input, output) == CUDNN_STATUS_BAD_PARAM);
}

TEST_CASE_FIXTURE(Dnn, "the virtual clock ranks the algorithms") {
  describe({.n = 1, .c = 1, .side = 3, .k = 1, .filter = 3});
  tachy::simulator::settings().capability = 80;
  float *input = make(9), *output = make(1), *space = upload(Floats(1024));
  cudaEvent_t start = nullptr, end = nullptr;
  for (auto* event : {&start, &end}) cudaEventCreateWithFlags(event, cudaEventDefault);
  const auto time = [&](cudnnConvolutionFwdAlgo_t algorithm) {
    float milliseconds = NAN;
    cudaEventRecord(start, stream);
    cudnnConvolutionForward(handle, &kOne, x, input, w, input, conv, algorithm, space, 4096, &kZero, y,
                            output);
    cudaEventRecord(end, stream);
    cudaEventSynchronize(end);
    cudaEventElapsedTime(&milliseconds, start, end);
    return milliseconds;
  };
  CHECK(time(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD) < time(CUDNN_CONVOLUTION_FWD_ALGO_GEMM));
  settings().reverse_conv_costs = true;
  CHECK(time(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD) > time(CUDNN_CONVOLUTION_FWD_ALGO_GEMM));
  CHECK(std::isnan(download(space, 1)[0]));
  for (auto* event : {start, end}) cudaEventDestroy(event);
}

TEST_CASE_FIXTURE(Dnn, "fused batch norm matches hand arithmetic and needs its reserve space back") {
  constexpr auto kMode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;
  constexpr auto kOps = CUDNN_BATCHNORM_OPS_BN_ACTIVATION;
  cudnnActivationDescriptor_t relu = nullptr;
  cudnnCreateActivationDescriptor(&relu);
  cudnnSetActivationDescriptor(relu, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0);
  size_t reserved = 0;
  for (const auto format : {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC}) {
    cudnnSetTensor4dDescriptor(x, format, CUDNN_DATA_FLOAT, 1, 4, 1, 2);
    CHECK(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, kMode, kOps, relu, x, &reserved) ==
          (format == CUDNN_TENSOR_NHWC ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED));
  }
  const auto parameter = y;
  REQUIRE(cudnnDeriveBNTensorDescriptor(parameter, x, kMode) == 0);
  // The first channel has mean 2 and variance 1, so an epsilon of 3 normalizes it to -0.5 and 0.5.
  float *input = upload({1, 0, 0, 0, 3, 0, 0, 0}), *scale = upload({4, 1, 1, 1}),
        *bias = upload({1, 2, 2, 2});
  float *mean = upload(Floats(4, 10)), *variance = upload(Floats(4, 10)), *saved_values = make(8);
  float *output = make(8), *space = make(256), *reserve = make(64);
  REQUIRE(cudnnBatchNormalizationForwardTrainingEx(handle, kMode, kOps, &kOne, &kZero, x, input, nullptr,
                                                   nullptr, x, output, parameter, scale, bias, 0.25, mean,
                                                   variance, 3, saved_values, saved_values + 4, relu, space,
                                                   1024, reserve, reserved) == 0);
  check_near(download(output, 8), {0, 2, 2, 2, 3, 2, 2, 2});
  check_near(download(saved_values, 5), {2, 0, 0, 0, 0.5});
  check_near(download(mean, 2), {8, 7.5});
  check_near(download(variance, 2), {8, 7.5});

  float *dy = upload({5, 0, 0, 0, 8, 0, 0, 0}), *dx = make(8), *gradients = make(8);
  const auto backward = [&] {
    return cudnnBatchNormalizationBackwardEx(handle, kMode, kOps, &kOne, &kZero, &kOne, &kZero, x, input, x,
                                             output, x, dy, nullptr, nullptr, x, dx, parameter, scale, bias,
                                             gradients, gradients + 4, 3, saved_values, saved_values + 4,
                                             relu, space, 1024, reserve, reserved);
  };
  REQUIRE(backward() == 0);
  check_near(download(gradients, 5), {4, 0, 0, 0, 8});
  check_near(download(dx, 5), {-6, 0, 0, 0, 6});
  cudaMemsetAsync(reserve + 1, 0, 4, stream);
  REQUIRE(backward() == 0);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorLaunchFailure);
  CHECK(refused_for("reserve space"));
  cudnnDestroyActivationDescriptor(relu);
}
