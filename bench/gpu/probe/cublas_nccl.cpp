// The questions about cuBLASLt's epilogue and NCCL under capture.

#include <cublasLt.h>
#include <dlfcn.h>
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "probe.h"

namespace probe {
namespace {

void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(fmt::format("{}: {}", what, cublasLtGetStatusName(status)));
}

struct Layer {
  int rows, inputs, outputs;
  /// Elements by which each operand, the bias included, lies past an aligned address.
  int offset = 0;
  bool nan = false;
  /// Whether the heuristic is told of the offset.
  bool declared = true;
};

/// relu(x w' + bias) for row-major operands, which cuBLASLt sees as the column-major product w x'.
std::string linear_relu(cublasLtHandle_t handle, const Layer& l, cudaDataType type,
                        cublasComputeType_t compute) {
  Values input = noise(l.rows * l.inputs, 1), wanted(l.rows * l.outputs);
  if (l.nan) input[0] = NAN;
  const Buffer x(input, type, l.offset), w(noise(l.outputs * l.inputs, 2), type, l.offset);
  const Buffer bias(noise(l.outputs, 3), type, l.offset), y(wanted, type, l.offset);

  const auto product = make(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, compute, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(product.get(), name, &value, sizeof(value)), "attribute");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data());
  const auto layout = [&](int rows, int columns) {
    return make(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type, rows, columns, rows);
  };
  const auto wd = layout(l.inputs, l.outputs), xd = layout(l.inputs, l.rows), yd = layout(l.outputs, l.rows);

  const auto preference = make(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(value)), "preference");
  };
  constexpr uint64_t kSpace = 32 << 20;
  const auto space = device_bytes(kSpace);
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kSpace);
  const auto shift = static_cast<uint32_t>(l.declared ? l.offset * x.element_bytes() : 0) | 256;
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(name, shift & -shift);
  }
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle, product.get(), wd.get(), xd.get(), yd.get(), yd.get(),
                                       preference.get(), 1, &choice, &found),
        "heuristic");
  if (found == 0) return "no algorithm";
  const auto work = [&] {
    const float one = 1, zero = 0;
    check(cublasLtMatmul(handle, product.get(), &one, w.data(), wd.get(), x.data(), xd.get(), &zero, y.data(),
                         yd.get(), y.data(), yd.get(), &choice.algo, space.get(), kSpace, stream()),
          "run");
  };
  // Where a NaN is the question, only the product may write one.
  if (!l.nan) y.poison();
  work();

  const Values got = y.read(), xs = x.read(), ws = w.read(), bs = bias.read();
  if (l.nan) {
    const auto nans = std::count_if(got.begin(), got.end(), [](double value) { return std::isnan(value); });
    return fmt::format("{} NaNs for a row of {}, first {:.4g}", nans, l.outputs, got[0]);
  }
  for (int i = 0; i < l.rows * l.outputs; ++i) {
    double sum = bs[i % l.outputs];
    for (int k = 0; k < l.inputs; ++k)
      sum += xs[i / l.outputs * l.inputs + k] * ws[i % l.outputs * l.inputs + k];
    wanted[i] = std::max(sum, 0.0);
  }
  return fmt::format("{:.1e}; {}", error_of(got, wanted), attempt([&] { return replayed(work, {y}); }));
}

}  // namespace

void epilogue() {
  const auto handle = make(cublasLtCreate, cublasLtDestroy);
  print_head(fmt::format("cuBLASLt {}, bias and ReLU: the largest difference from float64 over the largest "
                         "magnitude, then a graph against the eager call.",
                         cublasLtGetVersion()),
             {"rows x inputs x outputs", "float", "TF32", "bfloat16"});
  // The undeclared offset comes last, as it may fault.
  const Layer layers[] = {{256, 256, 256},
                          {100, 3, 64},
                          {33, 7, 17},
                          {256, 64, 1},
                          {1, 64, 5},
                          {256, 256, 256, 0, true},
                          {33, 7, 17, 0, true},
                          {256, 256, 256, 4},
                          {256, 256, 256, 1},
                          {33, 7, 17, 1},
                          {256, 256, 256, 1, false, false}};
  for (const Layer& l : layers) {
    const auto cell = [&](cudaDataType type, cublasComputeType_t compute) {
      return attempt([&] { return linear_relu(handle.get(), l, type, compute); });
    };
    print_row({fmt::format("{}x{}x{}, offset {}{}{}", l.rows, l.inputs, l.outputs, l.offset,
                           l.declared ? "" : " undeclared", l.nan ? ", one NaN in x" : ""),
               cell(CUDA_R_32F, CUBLAS_COMPUTE_32F), cell(CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32),
               cell(CUDA_R_16BF, CUBLAS_COMPUTE_32F)});
  }
}

#if __has_include(<nccl.h>)
#define TACHY_NCCL(name) reinterpret_cast<decltype(&(name))>(symbol(#name))

void nccl() {
  print_head("An all-reduce of floats on one rank: its error, then a graph against the eager call.",
             {"step", "result"});
  // One rank needs no network, and looking for one takes time.
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  if (library == nullptr) return print_row({"load", fmt::format("NCCL is missing: {}", dlerror())});
  const auto symbol = [&](const char* name) {
    if (void* address = dlsym(library, name)) return address;
    throw std::runtime_error(fmt::format("NCCL lacks {}", name));
  };
  const auto require = [&](ncclResult_t status) {
    if (status == ncclSuccess) return;
    throw std::runtime_error(fmt::format("{} ({})", TACHY_NCCL(ncclGetErrorString)(status),
                                         TACHY_NCCL(ncclGetLastError)(nullptr)));
  };
  ncclComm_t ranks = nullptr;
  const auto start = [&] {
    int version = 0;
    ncclUniqueId id{};
    ncclComm_t made = nullptr;
    require(TACHY_NCCL(ncclGetVersion)(&version));
    require(TACHY_NCCL(ncclGetUniqueId)(&id));
    require(TACHY_NCCL(ncclCommInitRank)(&made, 1, id, 0));
    ranks = made;
    return fmt::format("NCCL {}", version);
  };
  print_row({"start", attempt(start)});
  if (ranks == nullptr) return;
  for (const ncclRedOp_t op : {ncclSum, ncclAvg}) {
    for (const bool in_place : {false, true}) {
      const auto reduce = [&] {
        constexpr size_t kCount = 100'003;
        const Buffer x(noise(kCount, 1)), y(noise(kCount, 2));
        const auto work = [&] {
          if (in_place)
            check(cudaMemcpyAsync(y.data(), x.data(), kCount * sizeof(float), cudaMemcpyDeviceToDevice,
                                  stream()),
                  "copy");
          require(TACHY_NCCL(ncclAllReduce)((in_place ? y : x).data(), y.data(), kCount, ncclFloat, op, ranks,
                                            stream()));
        };
        work();
        const double error = error_of(y.read(), x.read());
        return fmt::format("{:.1e}; {}", error, attempt([&] { return replayed(work, {y}); }));
      };
      print_row(
          {fmt::format("{}{}", op == ncclSum ? "sum" : "average", in_place ? ", in place after a copy" : ""),
           attempt(reduce)});
    }
  }
  // Unlike ncclCommDestroy, this does not wait for work that a failed row left behind.
  TACHY_NCCL(ncclCommAbort)(ranks);
}
#else
void nccl() {
  print_head("An all-reduce of floats on one rank.", {"step", "result"});
  print_row({"load", "NCCL is missing: this program was built without nccl.h"});
}
#endif

}  // namespace probe
