// Matrix products by cuBLAS, or by cuBLASLt with a fused bias, addend and ReLU. Any part of an epilogue that
// cuBLASLt cannot fuse runs afterwards as an elementwise kernel.

#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/axes.h>
#include <tachy/kernels/cuda/libraries.h>
#include <tachy/kernels/cuda/ops/formulas.h>

namespace tachy::cuda {
namespace {

using detail::Epilogue;
using detail::Fn;
using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

/// A product as cuBLAS sees it. Our row-major C = A B is its column-major C' = B' A', so B comes first.
struct Product {
  struct Factor {
    cublasOperation_t operation;
    int leading;
    int64_t batch_stride;
    size_t alignment;
  };

  Factor first;
  Factor second;
  /// The rows and columns of the column-major result, and the inner size.
  int rows, columns, depth;
  int batch;
  DType dtype;
  cublasComputeType_t compute_type;
};

/// Empty if cuBLAS cannot read the strides of `x` without a copy.
std::optional<Product::Factor> as_factor(const Layout& x) {
  const int64_t rows = x.shape[-2];
  const int64_t columns = x.shape[-1];
  // A stride along an axis of one element means nothing.
  const int64_t row_stride = rows > 1 ? x.strides[-2] : columns;
  const int64_t column_stride = columns > 1 ? x.strides[-1] : 1;
  const bool by_rows = column_stride == 1 && row_stride >= columns;
  const bool by_columns = (rows == 1 || row_stride == 1) && column_stride >= rows;
  const int64_t leading = std::max<int64_t>(by_rows ? row_stride : column_stride, 1);

  // The matrices of a batch must be evenly spaced, in the order of the result's.
  Shape batch = x.shape;
  batch[-1] = batch[-2] = 1;
  const std::vector<Axis> axes = merged_axes(batch, {Layout::dense(batch, x.dtype).strides, x.strides});
  if (!(by_rows || by_columns) || axes.size() > 1 || leading > INT32_MAX) return std::nullopt;
  return Product::Factor{by_rows ? CUBLAS_OP_N : CUBLAS_OP_T, static_cast<int>(leading), axes[0].strides[1],
                         alignment_of(x)};
}

cublasComputeType_t compute_type_for(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  if (dtype == DType::bfloat16 || current_precision() == Precision::fp32) return CUBLAS_COMPUTE_32F;
  return current_precision() == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF;
}

Enqueue without_epilogue(Gpu& gpu, const Product& p, const OpCall& call) {
  const size_t output = call.inputs.size();
  if (p.depth == 0) {
    return [&gpu, output, bytes = call.outputs[0].extent_bytes()](void* const* x, std::byte*) {
      gpu.fill_bytes(x[output], 0, bytes);
    };
  }
  return [handle = gpu.blas(), p, output](void* const* x, std::byte*) {
    const Product::Factor& b = p.first;
    const Product::Factor& a = p.second;
    const cudaDataType type = p.dtype == DType::float64   ? CUDA_R_64F
                              : p.dtype == DType::float32 ? CUDA_R_32F
                                                          : CUDA_R_16BF;
    if (p.batch == 1) {
      return TACHY_CHECKED(cublasGemmEx, handle, b.operation, a.operation, p.rows, p.columns, p.depth,
                           factor(true, p.dtype), x[1], type, b.leading, x[0], type, a.leading,
                           factor(false, p.dtype), x[output], type, p.rows, p.compute_type,
                           CUBLAS_GEMM_DEFAULT);
    }
    TACHY_CHECKED(cublasGemmStridedBatchedEx, handle, b.operation, a.operation, p.rows, p.columns, p.depth,
                  factor(true, p.dtype), x[1], type, b.leading, b.batch_stride, x[0], type, a.leading,
                  a.batch_stride, factor(false, p.dtype), x[output], type, p.rows,
                  int64_t{p.rows} * p.columns, p.batch, p.compute_type, CUBLAS_GEMM_DEFAULT);
  };
}

MatrixLayout describe(int rows, int columns, int leading, cublasOperation_t operation = CUBLAS_OP_N) {
  if (operation == CUBLAS_OP_T) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  TACHY_CHECKED(cublasLtMatrixLayoutCreate, &made, CUDA_R_32F, rows, columns, leading);
  return MatrixLayout(made);
}

/// One float32 product with its epilogue, as cuBLASLt runs it.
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
    const bool relu = epilogue.activation == Fn::relu;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue.bias
                                           ? (relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                                           : (relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
  }

  /// Whether cuBLASLt has an algorithm. Unless told otherwise, its heuristic assumes aligned operands.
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
    // Some versions return INVALID_VALUE for a matrix of one row. The fallback to cuBLAS reports real errors.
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

  /// NVIDIA does not document how the ReLU treats NaN, so each algorithm is tested.
  bool propagates_nan(const Product& p) {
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

/// Null if cuBLASLt has no kernel for the epilogue, or only one whose ReLU does not propagate NaN.
Enqueue with_epilogue(Gpu& gpu, const Product& product, const Epilogue& epilogue, const OpCall& call) {
  // The heuristic has no setting for the bias's alignment.
  if (epilogue.bias && alignment_of(call.inputs[2]) < 16) return nullptr;
  const auto plan = std::make_shared<Plan>(gpu, product, epilogue, call.inputs.size());
  if (!plan->find_algorithm(product, call)) return nullptr;
  if (epilogue.activation == Fn::relu && !plan->propagates_nan(product)) return nullptr;
  return [plan](void* const* operands, std::byte*) { plan->enqueue(operands); };
}

/// Applies the steps of the epilogue `whole` that are not in `done` to the output, in place.
Formulas remaining_epilogue(const Gpu& gpu, const OpCall& call, const Epilogue& whole, const Epilogue& done) {
  const int fused_inputs = done.bias + done.addend;
  std::vector<Fn> steps(whole.bias + whole.addend - fused_inputs, Fn::add);
  if (done.activation != whole.activation) steps.push_back(whole.activation);
  Formulas rest(gpu);
  if (steps.empty()) return rest;
  const Place output{call.inputs.size(), call.outputs[0]};
  std::vector<Place> places{output};
  for (size_t i = 2 + fused_inputs; i < call.inputs.size(); ++i) {
    Layout& other = places.emplace_back(Place{i, output.layout}).layout;
    other.offset = call.inputs[i].offset;
    for (int axis = 0; call.inputs[i].rank() == 1 && axis + 1 < other.rank(); ++axis) other.strides[axis] = 0;
  }
  // Step i takes the result of the step before, or at first the product, and input i + 1.
  detail::Formula formula{places.size()};
  for (int i = 0; i < std::ssize(steps); ++i)
    formula.terms.push_back({steps[i], {i == 0 ? 0 : static_cast<int>(places.size()) + i - 1, i + 1, 0}});
  places.push_back(output);
  rest.add(formula, places);
  return rest;
}

}  // namespace

KernelPtr bind_matmul(Gpu& gpu, const OpCall& call) {
  std::vector<Layout> wanted = operands_of(call);
  for (Layout* x : {&wanted[0], &wanted[1]}) {
    if (!as_factor(*x)) *x = Layout::dense(x->shape, x->dtype);
  }
  const Layout& c = call.outputs[0];
  const int rows = narrowed("matmul", c.shape[-1]);
  const int columns = narrowed("matmul", c.shape[-2]);
  const int depth = narrowed("matmul", wanted[0].shape[-1]);
  const Product product{as_factor(wanted[1]).value_or(Product::Factor{}),
                        as_factor(wanted[0]).value_or(Product::Factor{}),
                        rows,
                        columns,
                        depth,
                        narrowed("matmul", c.numel() / rows / columns),
                        c.dtype,
                        compute_type_for(c.dtype)};

  const Epilogue whole = call.attrs.as<Epilogue>();
  Epilogue done = whole;
  Enqueue multiply;
  if (product.batch == 1 && depth > 0) {
    if (whole.activation == Fn::relu) multiply = with_epilogue(gpu, product, done, call);
    if (!multiply) done.activation = Fn::copy;
    if (!multiply && (whole.bias || whole.addend)) multiply = with_epilogue(gpu, product, done, call);
  }
  const bool is_fused = static_cast<bool>(multiply);
  if (!is_fused) multiply = without_epilogue(gpu, product, call);
  const auto enqueue = [multiply, rest = remaining_epilogue(gpu, call, whole, is_fused ? done : Epilogue())](
                           void* const* x, std::byte*) mutable {
    multiply(x, nullptr);
    rest.run(x);
  };
  const char* fused = done.activation == whole.activation ? "cuBLASLt" : "cuBLASLt and a formula";
  return staged(gpu, call, wanted, make_kernel(enqueue, 0, is_fused ? fused : "cuBLAS"));
}

}  // namespace tachy::cuda
