#include <array>

#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>
#include <tachy/kernels/cpu/tiles.h>

namespace tachy::cpu {
namespace {

/// The size of the fewest pieces, of at most `most`, that make up `size`. It is whole vectors if it can be.
int64_t even_piece(int64_t size, int64_t most) {
  if (size <= most || most < kMaxLanes) return std::min(size, most);
  return round_up(divide_up(size, divide_up(size, most / kMaxLanes * kMaxLanes)), kMaxLanes);
}

}  // namespace

Tiles::Tiles(const Shape& shape, std::vector<Shape> strides) : strides_(std::move(strides)) {
  merge_axes(shape);
  row_axis_ = shape_.rank() - 2;
  for (const Shape& own : strides_) {
    const int64_t* unit = std::ranges::find(own, 1);
    if (own[-1] <= 1 || unit == own.end()) continue;
    row_axis_ = static_cast<int>(unit - own.begin());
    is_transposed_ = true;
  }
  // A tiny tile is mostly overhead.
  if (shape_[row_axis_] * width() < kWholeRows)
    row_axis_ = static_cast<int>(std::max_element(shape_.begin(), shape_.end() - 1) - shape_.begin());
}

// Sorts the axes by the last operand's strides, and merges neighbours where every operand allows it.
void Tiles::merge_axes(const Shape& shape) {
  std::array<int, Shape::kMaxRank> order{};
  size_t rank = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    size_t at = rank++;
    for (; at > 0 && strides_.back()[order[at - 1]] < strides_.back()[axis]; --at) order[at] = order[at - 1];
    order[at] = axis;
  }
  size_t kept = 0;
  for (size_t i = 0; i < rank; ++i) {
    const int axis = order[i];
    const auto follows = [&](const Shape& own) { return own[order[kept - 1]] == shape[axis] * own[axis]; };
    if (kept == 0 || !std::ranges::all_of(strides_, follows)) {
      shape_.push_back(1);
      ++kept;
    }
    shape_[-1] *= shape[axis];
    order[kept - 1] = axis;
  }
  if (kept == 0) shape_ = {1};
  if (kept < 2) shape_ = {1, width()};
  for (Shape& own : strides_) {
    // A single row gets the stride that a next one would have.
    const int64_t last = kept == 0 ? 1 : own[order[kept - 1]];
    Shape merged = shape_;
    merged[0] = last * width();
    merged[-1] = last;
    for (size_t i = 0; i + 1 < kept; ++i) merged[static_cast<int>(i)] = own[order[i]];
    own = merged;
  }
}

void Tiles::cut(int64_t area) {
  if (shape_.numel() == 0) return;
  const int64_t height = shape_[row_axis_];
  // A transposed tile is tall, so that it uses whole cache lines of every operand.
  const int64_t widest = is_transposed_ ? std::max(kWholeRows, area / std::min<int64_t>(height, 128)) : area;
  steps_ = shape_;
  for (int axis = 0; axis < shape_.rank(); ++axis) steps_[axis] = 1;
  steps_[-1] = even_piece(width(), widest);
  steps_[row_axis_] = height == 1 ? 1 : even_piece(height, area / columns());
  count_ = 1;
  for (int axis = 0; axis < shape_.rank(); ++axis) count_ *= divide_up(shape_[axis], steps_[axis]);
}

Shape Tiles::index_of(int64_t number) const {
  Shape index = shape_;
  for (int axis = shape_.rank() - 1; axis >= 0; --axis) {
    index[axis] = 0;
    if (number == 0) continue;
    const int64_t pieces = divide_up(shape_[axis], steps_[axis]);
    index[axis] = number % pieces * steps_[axis];
    number /= pieces;
  }
  return index;
}

}  // namespace tachy::cpu
