#pragma once

#include <tachy/core/detail/layout.h>

namespace tachy::cpu {

using detail::Layout;

/// Copies and converts between two layouts of one shape. Their offsets are ignored.
class StridedCopy {
 public:
  StridedCopy(const Layout& from, const Layout& to);

  /// A large copy is shared among the threads, so a task of the pool must not call this.
  void operator()(const void* from, void* to) const;
  /// These copy `count` elements from `first` on, in row-major order, to or from a dense `run` of only those.
  void gather(const void* from, void* run, int64_t first, int64_t count) const {
    walk(from, run, first, count, 0, first);
  }
  void scatter(const void* run, void* to, int64_t first, int64_t count) const {
    walk(run, to, first, count, first, 0);
  }

  /// A matrix to copy, with its row and column strides in the source and in the target.
  struct Tile {
    int64_t rows, columns;
    int64_t from_row, from_column;
    int64_t to_row, to_column;
  };

 private:
  void walk(const void* from, void* to, int64_t first, int64_t count, int64_t from_shift,
            int64_t to_shift) const;

  /// It has at least two axes. Adjacent axes are merged where both layouts allow it.
  Shape shape_;
  Shape from_strides_;
  Shape to_strides_;
  int64_t count_;
  int64_t from_size_;
  int64_t to_size_;
  void (*copy_tile_)(const void* from, void* to, const Tile& tile);
};

}  // namespace tachy::cpu
