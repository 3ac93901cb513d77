#pragma once

#include <tachy/kernels/cpu/product.h>

namespace tachy::cpu {

/// Whether the strides are those of a row-major or a column-major matrix.
bool blas_can_read(const Matrix<float>& matrix, int64_t rows, int64_t columns);

/// Computes a product, but not its epilogue, with OpenBLAS on the calling thread.
void blas_multiply(const Product<float>& product);
void blas_multiply(const Product<double>& product);

}  // namespace tachy::cpu
