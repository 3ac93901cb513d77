#pragma once

#include <algorithm>
#include <vector>

#include <tachy/core/shape.h>

namespace tachy::cpu {

/// The distances, in elements, between the rows and between the columns of a matrix.
struct MatrixStrides {
  int64_t row;
  int64_t column;
};

/// Cuts operands of one shape into matrices, or tiles, that follow the last operand's order in memory. The
/// columns run along its innermost axis. If another operand is transposed, the rows run along that one's.
class Tiles {
 public:
  struct Tile {
    /// The position of its first element.
    Shape index;
    int64_t rows;
    int64_t columns;
  };

  /// `strides` has those of each operand. There are no tiles until cut() is called.
  Tiles(const Shape& shape, std::vector<Shape> strides);
  /// Makes tiles of at most `area` elements, which must be at least kWholeRows.
  void cut(int64_t area);
  /// Rows of up to this many elements are never cut.
  static constexpr int64_t kWholeRows = 64;

  int64_t count() const { return count_; }
  /// The length of a row before it is cut.
  int64_t width() const { return shape_[-1]; }
  /// The size of a tile that is not at an edge.
  int64_t rows() const { return steps_[row_axis_]; }
  int64_t columns() const { return steps_[-1]; }

  MatrixStrides strides(size_t operand) const {
    return {strides_[operand][row_axis_], strides_[operand][-1]};
  }
  /// The elements from the operand's start to the tile's.
  int64_t offset(const Tile& tile, size_t operand) const {
    int64_t total = 0;
    for (int axis = 0; axis < shape_.rank(); ++axis) total += tile.index[axis] * strides_[operand][axis];
    return total;
  }

  /// Calls `visit(tile)` for the tiles with the numbers from `begin` to before `end`.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    Tile tile{index_of(begin), 0, 0};
    for (int64_t i = begin; i < end; ++i) {
      tile.rows = std::min(rows(), shape_[row_axis_] - tile.index[row_axis_]);
      tile.columns = std::min(columns(), width() - tile.index[-1]);
      visit(tile);
      for (int axis = shape_.rank() - 1; axis >= 0 && (tile.index[axis] += steps_[axis]) >= shape_[axis];
           --axis)
        tile.index[axis] = 0;
    }
  }

 private:
  void merge_axes(const Shape& shape);
  Shape index_of(int64_t number) const;

  /// It has at least two axes.
  Shape shape_;
  std::vector<Shape> strides_;
  /// A tile's size along each axis.
  Shape steps_;
  int row_axis_ = 0;
  bool is_transposed_ = false;
  int64_t count_ = 0;
};

}  // namespace tachy::cpu
