#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cpu/strided.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

using namespace kernels;

namespace {

template <class From, class To>
void copy_tile(const void* source, void* target, const StridedCopy::Tile& given) {
  const auto* __restrict from = static_cast<const From*>(source);
  auto* __restrict to = static_cast<To*>(target);
  StridedCopy::Tile t = given;
  // A short inner loop is mostly overhead, so swap the two loops.
  if (t.columns < 8 && t.rows > t.columns)
    t = {t.columns, t.rows, t.from_column, t.from_row, t.to_column, t.to_row};
  for (int64_t row = 0; row < t.rows; ++row) {
    const From* in = from + row * t.from_row;
    To* out = to + row * t.to_row;
    if (t.from_column == 1 && t.to_column == 1) {
      for (int64_t i = 0; i < t.columns; ++i) out[i] = convert<To>(in[i]);
    } else if (t.from_column == 0 && t.to_column == 1) {
      std::fill_n(out, t.columns, convert<To>(*in));
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < t.columns; ++i) out[i * t.to_column] = convert<To>(in[i * t.from_column]);
    }
  }
}

}  // namespace

StridedCopy::StridedCopy(const Layout& from, const Layout& to)
    : count_(from.numel()), from_size_(size_of(from.dtype)), to_size_(size_of(to.dtype)) {
  for (int axis = 0; axis < from.rank(); ++axis) {
    const int64_t size = from.shape[axis];
    if (size == 1) continue;
    if (shape_.rank() == 0 || from_strides_[-1] != size * from.strides[axis] ||
        to_strides_[-1] != size * to.strides[axis]) {
      for (Shape* list : {&shape_, &from_strides_, &to_strides_}) list->push_back(1);
    }
    shape_[-1] *= size;
    from_strides_[-1] = from.strides[axis];
    to_strides_[-1] = to.strides[axis];
  }
  while (shape_.rank() < 2) {
    for (Shape* list : {&shape_, &from_strides_, &to_strides_}) list->insert(0, 1);
  }
  copy_tile_ = with_type(from.dtype, [&]<class From>(From) {
    return with_type(to.dtype, []<class To>(To) { return &copy_tile<From, To>; });
  });
}

void StridedCopy::operator()(const void* from, void* to) const {
  parallel_ranges(count_, 1 << 16,
                  [&](int64_t begin, int64_t end) { walk(from, to, begin, end - begin, 0, 0); });
}

void StridedCopy::walk(const void* from, void* to, int64_t first, int64_t count, int64_t from_shift,
                       int64_t to_shift) const {
  const int64_t width = shape_[-1];
  while (count > 0) {
    Shape index = shape_;
    int64_t from_offset = -from_shift;
    int64_t to_offset = -to_shift;
    int64_t rest = first;
    for (int axis = shape_.rank() - 1; axis >= 0; --axis) {
      index[axis] = rest < shape_[axis] ? rest : rest % shape_[axis];
      rest = rest < shape_[axis] ? 0 : rest / shape_[axis];
      from_offset += index[axis] * from_strides_[axis];
      to_offset += index[axis] * to_strides_[axis];
    }
    // Whole rows if the range starts on one, else the rest of this row.
    Tile tile{1,
              std::min(count, width - index[-1]),
              from_strides_[-2],
              from_strides_[-1],
              to_strides_[-2],
              to_strides_[-1]};
    if (tile.columns == width)
      tile.rows = count == count_ ? shape_[-2] : std::min(count / width, shape_[-2] - index[-2]);
    copy_tile_(static_cast<const std::byte*>(from) + from_offset * from_size_,
               static_cast<std::byte*>(to) + to_offset * to_size_, tile);
    first += tile.rows * tile.columns;
    count -= tile.rows * tile.columns;
  }
}

}  // namespace tachy::cpu
