#pragma once

#include <tachy/core/detail/layout.h>
#include <tachy/kernels/cpu/tiles.h>

namespace tachy::cpu {

using detail::Layout;

/// Copies and converts a matrix, on the calling thread.
using TileCopy = void (*)(const void* from, const MatrixStrides& from_strides, void* to,
                          const MatrixStrides& to_strides, int64_t rows, int64_t columns);
TileCopy tile_copy(DType from, DType to);

/// Copies and converts between two layouts of one shape. Their offsets are ignored.
class StridedCopy {
 public:
  StridedCopy(const Layout& from, const Layout& to);

  /// A large copy is shared among the threads.
  void operator()(const void* from, void* to) const;

 private:
  Tiles tiles_;
  TileCopy copy_;
  int64_t from_size_;
  int64_t to_size_;
  /// Tiles per task of the thread pool.
  int64_t grain_ = 1;
};

}  // namespace tachy::cpu
