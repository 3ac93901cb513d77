// What cuBLAS and cuBLASLt share.
#pragma once

#include <cublas_v2.h>

#include "handles.h"

namespace tachy::simulator {

template <class Body>
cublasStatus_t blas_call(const char* name, const Body& body, cublasStatus_t quiet = CUBLAS_STATUS_SUCCESS) {
  return static_cast<cublasStatus_t>(call({name, false, CUBLAS_STATUS_EXECUTION_FAILED, quiet}, body));
}

Handle& find_blas_handle(const void* address, Library library);

// `batches` column-major matrices as they are stored. Refuses a leading dimension below the number of rows.
View stored_matrices(const char* name, cudaDataType type, int64_t rows, int64_t columns, int64_t leading,
                     int64_t batches, int64_t batch_stride);

bool transposes(cublasOperation_t operation);

// Refuses a combination of types that the documentation does not list, and sets the product's rounding.
void apply_compute_type(Product& product, cublasComputeType_t compute);

// The product's scalars and addresses must be set.
void submit_product(const char* name, Stream& stream, const Product& product, void* workspace,
                    size_t workspace_bytes);

}  // namespace tachy::simulator
