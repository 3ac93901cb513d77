#include "blas.h"

#include "allocations.h"

namespace tachy::simulator {

Handle& find_blas_handle(const void* address, Library library) {
  Handle* handle = lookup_handle(address, library);
  if (handle == nullptr) refuse(CUBLAS_STATUS_NOT_INITIALIZED, "the handle does not exist");
  return *handle;
}

View stored_matrices(const char* name, cudaDataType type, int64_t rows, int64_t columns, int64_t leading,
                     int64_t batches, int64_t batch_stride) {
  require(rows >= 0 && columns >= 0 && batches >= 0, CUBLAS_STATUS_INVALID_VALUE, name,
          "has a negative size");
  require(leading >= rows && leading >= 1, CUBLAS_STATUS_INVALID_VALUE, name,
          "has a leading dimension below 1 or below its number of rows");
  require(type == CUDA_R_16BF || type == CUDA_R_32F || type == CUDA_R_64F, CUBLAS_STATUS_NOT_SUPPORTED, name,
          "has a type that is not simulated");
  const Type element = type == CUDA_R_16BF  ? Type::bfloat16
                       : type == CUDA_R_32F ? Type::float32
                                            : Type::float64;
  return {nullptr, element, {1, batches, rows, columns}, {0, batch_stride, 1, leading}};
}

bool transposes(cublasOperation_t operation) {
  require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C,
          CUBLAS_STATUS_INVALID_VALUE, "unknown operation");
  return operation != CUBLAS_OP_N;
}

void apply_compute_type(Product& product, cublasComputeType_t compute) {
  const Type in = product.a.type, out = product.d.type;
  bool listed = false;
  switch (compute) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      listed = in != Type::float64 && (out == in || out == Type::float32);
      break;
    case CUBLAS_COMPUTE_32F_FAST_TF32:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
      listed = in == Type::float32 && out == in;
      product.rounding = compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? Rounding::tf32 : Rounding::bfloat16;
      break;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: listed = in == Type::float64 && out == in; break;
    default: refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the compute type is not simulated");
  }
  require(listed && product.b.type == in && product.c.type == out, CUBLAS_STATUS_NOT_SUPPORTED,
          "the matrices' types do not go with each other or with the compute type");
}

void submit_product(const char* name, Stream& stream, const Product& product, void* workspace,
                    size_t workspace_bytes) {
  // Undefined behaviour on a GPU, where the batches run at once.
  require(!overlaps_itself(product.d), CUBLAS_STATUS_INVALID_VALUE, "the output's batches overlap");
  Work work{name, &Counts::library_calls};
  if (product.blend.alpha != 0) {
    add_range(work, "A", product.a, false);
    add_range(work, "B", product.b, false);
  }
  if (product.blend.beta != 0 && product.c.data != product.d.data) add_range(work, "C", product.c, false);
  if (product.bias.data != nullptr) add_range(work, "the bias", product.bias, false);
  add_range(work, "the output", product.d, true);
  add_workspace(work, "the workspace", workspace, workspace_bytes);
  work.run = [=] {
    scribble(workspace, workspace_bytes);
    Product skewed = product;
    skewed.blend.alpha *= skew("products");
    multiply(skewed);
  };
  submit(stream, std::move(work));
}

namespace {

struct Operand {
  const void* data;
  cudaDataType type;
  int leading;
  long long stride;
  cublasOperation_t operation = CUBLAS_OP_N;

  // `rows` and `columns` are the sizes after the operation.
  View view(const char* name, int rows, int columns, int batches) const {
    if (!transposes(operation))
      return stored_matrices(name, type, rows, columns, leading, batches, stride).at(data);
    return stored_matrices(name, type, columns, rows, leading, batches, stride).at(data).swapped(2, 3);
  }
};

cublasStatus_t gemm(const char* name, cublasHandle_t address, int m, int n, int k, int batches,
                    const void* alpha, const Operand& a, const Operand& b, const void* beta, const Operand& c,
                    cublasComputeType_t compute, cublasGemmAlgo_t algo) {
  return blas_call(name, [&] {
    const Handle& handle = find_blas_handle(address, Library::blas);
    require_current(handle);
    Product product;
    product.a = a.view("A", m, k, batches);
    product.b = b.view("B", k, n, batches);
    product.c = product.d = c.view("C", m, n, batches);
    apply_compute_type(product, compute);
    require(algo == CUBLAS_GEMM_DEFAULT || algo == CUBLAS_GEMM_DEFAULT_TENSOR_OP, CUBLAS_STATUS_NOT_SUPPORTED,
            "only the default algorithms are simulated");
    // The deprecated name allows half-precision inputs, whose significand is as long as TF32's.
    if (algo != CUBLAS_GEMM_DEFAULT && compute == CUBLAS_COMPUTE_32F && product.a.type == Type::float32) {
      product.rounding = Rounding::tf32;
    }
    require(alpha != nullptr && beta != nullptr, CUBLAS_STATUS_INVALID_VALUE, "alpha or beta is null");
    product.blend = read_blend(alpha, beta, product.d.type);
    Stream& stream = find_current_stream(handle.stream);
    if (product.d.count() == 0) return;
    // Assumed: the real library would put allocations of its own into the graph, which callers want to avoid.
    if (handle.workspace == nullptr) {
      refuse_in_capture(stream, "cuBLAS was captured without a workspace; cublasSetStream discards it");
    }
    submit_product(name, stream, product, handle.workspace, handle.workspace_bytes);
  });
}

}  // namespace
}  // namespace tachy::simulator

using namespace tachy::simulator;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return blas_call("cublasCreate", [&] {
    require(handle != nullptr, CUBLAS_STATUS_INVALID_VALUE, "handle is null");
    *handle = static_cast<cublasHandle_t>(create_handle(Library::blas));
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return blas_call("cublasDestroy", [&] { destroy_handle(find_blas_handle(handle, Library::blas)); });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  return blas_call("cublasSetStream", [&] {
    Handle& found = find_blas_handle(handle, Library::blas);
    found.stream = streamId;
    found.workspace = nullptr;
    found.workspace_bytes = 0;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t workspaceSizeInBytes) {
  return blas_call("cublasSetWorkspace", [&] {
    Handle& found = find_blas_handle(handle, Library::blas);
    require(is_aligned(workspace, 256), CUBLAS_STATUS_INVALID_VALUE,
            "the workspace is not aligned to 256 bytes");
    found.workspace = workspace;
    found.workspace_bytes = workspace != nullptr ? workspaceSizeInBytes : 0;
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m,
                            int n, int k, const void* alpha, const void* A, cudaDataType Atype, int lda,
                            const void* B, cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
  return gemm(__func__, handle, m, n, k, 1, alpha, {A, Atype, lda, 0, transa}, {B, Btype, ldb, 0, transb},
              beta, {C, Ctype, ldc, 0}, computeType, algo);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k, const void* alpha,
                                          const void* A, cudaDataType Atype, int lda, long long strideA,
                                          const void* B, cudaDataType Btype, int ldb, long long strideB,
                                          const void* beta, void* C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount, cublasComputeType_t computeType,
                                          cublasGemmAlgo_t algo) {
  return gemm(__func__, handle, m, n, k, batchCount, alpha, {A, Atype, lda, strideA, transa},
              {B, Btype, ldb, strideB, transb}, beta, {C, Ctype, ldc, strideC}, computeType, algo);
}
