#pragma once

#include <tachy/kernels/cuda/libraries.h>
#include <tachy/kernels/cuda/ops/formulas.h>

namespace tachy::cuda {

/// A product as cuBLAS sees it. Our row-major C = A B is its column-major C' = B' A', so B comes first.
struct Product {
  struct Factor {
    cublasOperation_t operation;
    int leading;
    int64_t batch_stride;
    size_t alignment;
  };

  cudaDataType data_type() const {
    return dtype == DType::float64 ? CUDA_R_64F : dtype == DType::float32 ? CUDA_R_32F : CUDA_R_16BF;
  }

  Factor first;
  Factor second;
  /// Of the column-major result, and the terms of each sum.
  int rows, columns, depth;
  int batch;
  DType dtype;
  cublasComputeType_t compute_type;
};

/// A float32 product of one matrix by one, with a bias, an addend and a ReLU as `epilogue` has them; or null
/// if cuBLASLt has no kernel for that, or one whose ReLU would hide a NaN.
Enqueue with_epilogue(Gpu& gpu, const Product& product, const detail::Epilogue& epilogue, const OpCall& call);

}  // namespace tachy::cuda
