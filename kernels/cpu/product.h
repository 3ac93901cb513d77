#pragma once

#include <cstdint>

#include <tachy/core/ops/formula.h>

namespace tachy::cpu {

template <class T>
struct Matrix {
  const T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  /// Whether it is a right factor in panels, as GemmKernels::packed() describes. Its column stride then holds
  /// only from the first column of one panel to that of another.
  bool is_packed = false;
};

/// c[m, n] = activation(a[m, k] * b[k, n] + bias + addend), as detail::Epilogue describes.
template <class T>
struct Product {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix<T> a = {};
  Matrix<T> b = {};
  T* c = nullptr;
  /// The row stride of c, addend and y.
  int64_t c_stride = 0;
  /// Whether a * b is added to what c holds.
  bool accumulates = false;
  const T* bias = nullptr;
  const T* addend = nullptr;
  detail::Fn activation = detail::Fn::copy;
  const T* y = nullptr;

  /// The product that computes only this block of c. If b is packed, `column` starts a panel.
  Product block(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    Product part = *this;
    part.m = rows;
    part.n = columns;
    part.a.data += row * a.row_stride;
    part.b.data += column * b.column_stride;
    part.c += row * c_stride + column;
    if (bias != nullptr) part.bias += column;
    if (addend != nullptr) part.addend += row * c_stride + column;
    if (y != nullptr) part.y += row * c_stride + column;
    return part;
  }
};

}  // namespace tachy::cpu
