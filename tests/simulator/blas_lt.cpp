// cuBLASLt. The descriptors are the real library's, and are read through its getters.
#include <cublasLt.h>

#include <cstring>

#include "blas.h"

using namespace tachy::simulator;

namespace {

template <class T, class Descriptor, class Attribute>
T read(cublasStatus_t (*getter)(Descriptor, Attribute, void*, size_t, size_t*), Descriptor descriptor,
       Attribute attribute) {
  T value{};
  size_t written = 0;
  require(descriptor != nullptr && getter(descriptor, attribute, &value, sizeof(T), &written) == 0,
          CUBLAS_STATUS_INVALID_VALUE, "a descriptor is null or cannot be read");
  return value;
}
template <class T>
T get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return read<T>(cublasLtMatrixLayoutGetAttribute, layout, attribute);
}
template <class T>
T get(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  return read<T>(cublasLtMatmulDescGetAttribute, operation, attribute);
}
template <class T>
T get(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute) {
  return read<T>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
}

View read_layout(const char* name, cublasLtMatrixLayout_t layout) {
  auto rows = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
  auto columns = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  const auto batches = get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  const auto order = get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER);
  // Assumed: unlike cuBLAS, it has no early return for empty matrices.
  require(rows > 0 && columns > 0 && batches > 0, CUBLAS_STATUS_INVALID_VALUE, name, "is empty");
  require(rows <= INT32_MAX && columns <= INT32_MAX, CUBLAS_STATUS_NOT_SUPPORTED, name, "is too large");
  require(order == CUBLASLT_ORDER_COL || order == CUBLASLT_ORDER_ROW, CUBLAS_STATUS_NOT_SUPPORTED, name,
          "has an order that is not simulated");
  if (order == CUBLASLT_ORDER_ROW) std::swap(rows, columns);
  const View view = stored_matrices(name, get<cudaDataType>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE), rows,
                                    columns, get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD), batches,
                                    get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET));
  return order == CUBLASLT_ORDER_ROW ? view.swapped(2, 3) : view;
}

struct Problem {
  Product product;  // Without scalars, and without addresses but the bias's.
  bool has_bias = false;
  uint64_t fingerprint = 0;
};

void read_epilogue(Problem& problem, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t d) {
  Product& product = problem.product;
  const auto epilogue = get<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  problem.has_bias = epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  product.relu = epilogue == CUBLASLT_EPILOGUE_RELU || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  product.relu_drops_nan = settings().relu_drops_nan;
  problem.fingerprint = mix(problem.fingerprint, epilogue);
  if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
  require(problem.has_bias || product.relu, CUBLAS_STATUS_NOT_SUPPORTED, "the epilogue is not simulated");
  require(get<int32_t>(d, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL, CUBLAS_STATUS_NOT_SUPPORTED,
          "an epilogue needs a column-major D");
  if (!problem.has_bias) return;
  const auto type = get<int32_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
  require(type == -1 || type == get<int32_t>(d, CUBLASLT_MATRIX_LAYOUT_TYPE), CUBLAS_STATUS_NOT_SUPPORTED,
          "the bias's type is not D's");
  // One value for each row of D.
  product.bias = product.d.at(get<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER));
  product.bias.stride[1] = get<int64_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
  product.bias.stride[3] = 0;
}

Problem read_problem(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  Problem problem;
  Product& p = problem.product;
  p.a = read_layout("A", a);
  p.b = read_layout("B", b);
  p.c = read_layout("C", c);
  p.d = read_layout("D", d);
  if (transposes(get<cublasOperation_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA))) p.a = p.a.swapped(2, 3);
  if (transposes(get<cublasOperation_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB))) p.b = p.b.swapped(2, 3);
  require(!transposes(get<cublasOperation_t>(operation, CUBLASLT_MATMUL_DESC_TRANSC)),
          CUBLAS_STATUS_NOT_SUPPORTED, "C cannot be transposed");
  require(p.a.size[2] == p.d.size[2] && p.a.size[3] == p.b.size[2] && p.b.size[3] == p.d.size[3] &&
              p.c.size[2] == p.d.size[2] && p.c.size[3] == p.d.size[3],
          CUBLAS_STATUS_INVALID_VALUE, "the matrices' sizes do not fit together");
  for (const View* view : {&p.a, &p.b, &p.c, &p.d}) {
    require(view->size[1] == p.d.size[1], CUBLAS_STATUS_INVALID_VALUE, "the batch counts differ");
    problem.fingerprint = fingerprint(problem.fingerprint, *view);
  }
  require(get<int32_t>(c, CUBLASLT_MATRIX_LAYOUT_ORDER) == get<int32_t>(d, CUBLASLT_MATRIX_LAYOUT_ORDER),
          CUBLAS_STATUS_NOT_SUPPORTED, "the orders of C and D differ");

  const auto compute = get<cublasComputeType_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  apply_compute_type(p, compute);
  problem.fingerprint = mix(problem.fingerprint, compute);
  require(get<int32_t>(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) ==
              (p.d.type == Type::float64 ? CUDA_R_64F : CUDA_R_32F),
          CUBLAS_STATUS_NOT_SUPPORTED, "the scale type does not go with the compute type");
  require(get<int32_t>(operation, CUBLASLT_MATMUL_DESC_POINTER_MODE) == CUBLASLT_POINTER_MODE_HOST,
          CUBLAS_STATUS_NOT_SUPPORTED, "only host scalars are simulated");
  read_epilogue(problem, operation, d);
  return problem;
}

// What the simulator keeps in a cublasLtMatmulAlgo_t: an algorithm that relies on all it was promised.
struct Algorithm {
  uint64_t fingerprint = 0;
  uint64_t workspace_bytes = 0;
  uint32_t alignments[4] = {256, 256, 256, 256};  // Of A, B, C and D.
  uint32_t bias_alignment = 16;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

// With the default preferences.
Algorithm choose(const Problem& problem) {
  Algorithm algorithm;
  algorithm.fingerprint = problem.fingerprint;
  // The heuristic takes the bias's alignment from its address. Assumed: more than 16 bytes never matters.
  while (!is_aligned(problem.product.bias.data, algorithm.bias_alignment)) algorithm.bias_alignment /= 2;
  return algorithm;
}

// A cuBLAS handle serves as a cuBLASLt handle too.
void check_handle(cublasLtHandle_t handle) {
  const bool is_blas = lookup_handle(handle, Library::blas) != nullptr;
  require_current(find_blas_handle(handle, is_blas ? Library::blas : Library::blas_lt));
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return blas_call(__func__, [&] {
    require(lightHandle != nullptr, CUBLAS_STATUS_INVALID_VALUE, "lightHandle is null");
    *lightHandle = static_cast<cublasLtHandle_t>(create_handle(Library::blas_lt));
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return blas_call(__func__, [&] { destroy_handle(find_blas_handle(lightHandle, Library::blas_lt)); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  const auto body = [&] {
    check_handle(lightHandle);
    require(requestedAlgoCount > 0 && heuristicResultsArray != nullptr && returnAlgoCount != nullptr,
            CUBLAS_STATUS_INVALID_VALUE, "there is no room for results");
    *returnAlgoCount = 0;
    const Problem problem = read_problem(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    Algorithm algorithm = choose(problem);
    algorithm.workspace_bytes = get<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    int operand = 0;
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      const auto alignment = get<uint32_t>(preference, attribute);
      require(alignment >= size_of(operand < 2 ? problem.product.a.type : problem.product.d.type),
              CUBLAS_STATUS_NOT_SUPPORTED, "an alignment is below the size of an element");
      algorithm.alignments[operand++] = alignment;
    }
    for (int i = 0; i < requestedAlgoCount; ++i) heuristicResultsArray[i].state = CUBLAS_STATUS_NOT_SUPPORTED;
    if (!settings().lt_finds_algorithms) return;
    heuristicResultsArray[0] = {{}, algorithm.workspace_bytes, CUBLAS_STATUS_SUCCESS, 1, {}};
    std::memcpy(&heuristicResultsArray[0].algo, &algorithm, sizeof(algorithm));
    *returnAlgoCount = 1;
  };
  return blas_call(__func__, body, CUBLAS_STATUS_NOT_SUPPORTED);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  return blas_call(__func__, [&] {
    check_handle(lightHandle);
    const Problem problem = read_problem(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
    Algorithm algorithm = choose(problem);
    if (algo != nullptr) std::memcpy(static_cast<void*>(&algorithm), algo, sizeof(algorithm));
    require(algo != nullptr || settings().lt_finds_algorithms, CUBLAS_STATUS_NOT_SUPPORTED,
            "no algorithm fits");
    // Assumed: an algorithm fits only the problem that it was found for.
    require(algorithm.fingerprint == problem.fingerprint, CUBLAS_STATUS_NOT_SUPPORTED,
            "the heuristic did not give this algorithm for this problem");
    require(workspaceSizeInBytes >= algorithm.workspace_bytes, CUBLAS_STATUS_INVALID_VALUE,
            "the workspace is smaller than the algorithm needs");
    require(is_aligned(workspace, 256), CUBLAS_STATUS_INVALID_VALUE,
            "the workspace is not aligned to 256 bytes");
    require(alpha != nullptr && beta != nullptr, CUBLAS_STATUS_INVALID_VALUE, "alpha or beta is null");

    Product product = problem.product;
    product.blend = read_blend(alpha, beta, product.d.type);
    const char* const names[] = {"A", "B", "C", "D"};
    const void* const addresses[] = {A, B, C, D};
    View* const views[] = {&product.a, &product.b, &product.c, &product.d};
    for (int i = 0; i < 4; ++i) {
      require(is_aligned(addresses[i], algorithm.alignments[i]), CUBLAS_STATUS_NOT_SUPPORTED, names[i],
              "is less aligned than the preference promised");
      *views[i] = views[i]->at(addresses[i]);
    }
    require(C != D || fingerprint(0, product.c) == fingerprint(0, product.d), CUBLAS_STATUS_INVALID_VALUE,
            "C is D, but their layouts differ");
    require(!problem.has_bias || product.bias.data != nullptr, CUBLAS_STATUS_INVALID_VALUE,
            "the bias is null");
    require(is_aligned(product.bias.data, algorithm.bias_alignment), CUBLAS_STATUS_NOT_SUPPORTED,
            "the bias is less aligned than the one that the heuristic saw");
    submit_product("cublasLtMatmul", find_current_stream(stream), product, workspace, workspaceSizeInBytes);
  });
}
