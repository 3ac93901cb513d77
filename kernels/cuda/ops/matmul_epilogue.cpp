// Products with a bias, an addend and a ReLU, by cuBLASLt.

#include <cmath>

#include <tachy/kernels/cuda/ops/product.h>

namespace tachy::cuda {
namespace {

using detail::Epilogue;
using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

MatrixLayout describe(int rows, int columns, int leading, cublasOperation_t operation = CUBLAS_OP_N) {
  if (operation == CUBLAS_OP_T) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  TACHY_CHECKED(cublasLtMatrixLayoutCreate, &made, CUDA_R_32F, rows, columns, leading);
  return MatrixLayout(made);
}

class Plan {
 public:
  Plan(Gpu& gpu, const Product& p, const Epilogue& epilogue, size_t output)
      : gpu_(gpu),
        epilogue_(epilogue),
        output_(output),
        first_(describe(p.rows, p.depth, p.first.leading, p.first.operation)),
        second_(describe(p.depth, p.columns, p.second.leading, p.second.operation)),
        result_(describe(p.rows, p.columns, p.rows)),
        workspace_(gpu.blas_workspace()) {
    cublasLtMatmulDesc_t made = nullptr;
    TACHY_CHECKED(cublasLtMatmulDescCreate, &made, p.compute_type, CUDA_R_32F);
    operation_.reset(made);
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.first.operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.second.operation);
    const bool relu = epilogue.activation == detail::Fn::relu;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue.bias
                                           ? (relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                                           : (relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
  }

  /// False if there is none. Unless it is told, the heuristic takes every operand to be aligned.
  bool find_algorithm(const Product& p, const OpCall& call) {
    cublasLtMatmulPreference_t made = nullptr;
    TACHY_CHECKED(cublasLtMatmulPreferenceCreate, &made);
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(made);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      TACHY_CHECKED(cublasLtMatmulPreferenceSetAttribute, made, name, &value, sizeof value);
    };
    size_t others = alignment_of(call.outputs[0]);
    for (size_t i = 2; i < call.inputs.size(); ++i) others = std::min(others, alignment_of(call.inputs[i]));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{Gpu::kBlasWorkspaceBytes});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<uint32_t>(p.first.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(p.second.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, static_cast<uint32_t>(others));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, static_cast<uint32_t>(others));
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(gpu_.blas_lt(), operation_.get(), first_.get(), second_.get(),
                                       result_.get(), result_.get(), made, 1, &choice_, &found);
    // Some versions call a matrix of one row an invalid value. If it is worse, plain cuBLAS will say so.
    return status == CUBLAS_STATUS_SUCCESS && found > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
  }

  void enqueue(void* const* x) {
    if (epilogue_.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, x[2]);
    const void* addend = x[epilogue_.addend ? 2 + epilogue_.bias : output_];
    TACHY_CHECKED(cublasLtMatmul, gpu_.blas_lt(), operation_.get(), factor(true, DType::float32), x[1],
                  first_.get(), x[0], second_.get(), factor(epilogue_.addend, DType::float32), addend,
                  result_.get(), x[output_], result_.get(), &choice_.algo, workspace_,
                  Gpu::kBlasWorkspaceBytes, gpu_.stream());
  }

  /// NVIDIA does not say what the ReLU makes of a NaN, so each kernel is tried on some.
  bool keeps_nan(const Product& p) {
    const auto extent = [](const Product::Factor& x, int64_t rows, int64_t columns) {
      return x.leading * (x.operation == CUBLAS_OP_N ? columns : rows);
    };
    const int64_t results = int64_t{p.rows} * p.columns;
    const int64_t most =
        std::max({extent(p.first, p.rows, p.depth), extent(p.second, p.depth, p.columns), results});
    const std::shared_ptr<void> nans = scratch(gpu_, most * sizeof(float), 0xFF);
    const std::shared_ptr<void> output = scratch(gpu_, results * sizeof(float), 0);
    std::vector<void*> operands(output_, nans.get());
    operands.push_back(output.get());
    enqueue(operands.data());
    float value = 0;
    gpu_.download(&value, output.get(), sizeof value);
    return std::isnan(value);
  }

 private:
  void set(cublasLtMatmulDescAttributes_t name, auto value) {
    TACHY_CHECKED(cublasLtMatmulDescSetAttribute, operation_.get(), name, &value, sizeof value);
  }

  Gpu& gpu_;
  Epilogue epilogue_;
  size_t output_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  MatrixLayout first_;
  MatrixLayout second_;
  MatrixLayout result_;
  void* workspace_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

Enqueue with_epilogue(Gpu& gpu, const Product& product, const Epilogue& epilogue, const OpCall& call) {
  // The heuristic has no setting for the bias's alignment.
  if (epilogue.bias && alignment_of(call.inputs[2]) < 16) return nullptr;
  const auto plan = std::make_shared<Plan>(gpu, product, epilogue, call.inputs.size());
  if (!plan->find_algorithm(product, call)) return nullptr;
  if (epilogue.activation == detail::Fn::relu && !plan->keeps_nan(product)) return nullptr;
  return [plan](void* const* operands, std::byte*) { plan->enqueue(operands); };
}

}  // namespace tachy::cuda
